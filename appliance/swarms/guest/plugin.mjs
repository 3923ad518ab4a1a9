// Hosts a plugin written for Coral: starts its runtime, and then does what the appliance asks. plugin.py is its twin.
import { execFile } from "node:child_process"
import { once } from "node:events"
import { request } from "node:http"
import { json } from "node:stream/consumers"

const CODE = "/plugin"
const STATE = "/state"
const COMMAND_MS = 100_000

async function door(method, path, value) {
  const asking = request({ socketPath: "/run/sandbox/door", method, path: `/coral/${path}`, agent: false })
  const [response] = await once(asking.end(JSON.stringify(value)), "response")
  const answer = await json(response)
  if (response.statusCode !== 200) throw new Error(answer.error)
  return answer
}

const { id, mode, env, command, runtime: isMain } = await door("GET", "start")
const context = { id, mode, env, stateRoot: STATE, emit: (event) => door("POST", "emit", event) }
const runtime = isMain ? await (await import(`${CODE}/runtime.mjs`)).start(context) : undefined
const view = runtime?.view

function offered(owner, name) {
  if (!owner?.[name]) throw new Error(`it has no ${name}`)
  return owner[name].bind(owner)
}

const operations = {
  run: ({ agent, arguments: words, stdin }) =>
    new Promise((resolve) => {
      const own = { CORAL_PLUGIN_STATE: STATE, CORAL_AGENT_ID: agent, CORAL_PLUGIN_MODE: mode }
      const options = { env: { ...process.env, ...env, ...own }, timeout: COMMAND_MS, maxBuffer: 4 << 20 }
      const child = execFile(process.execPath, [`${CODE}/bin/${command}.mjs`, ...words], options, (_, stdout, stderr) =>
        resolve({ code: child.exitCode ?? 1, stdout, stderr }),
      )
      child.stdin.on("error", () => {}).end(stdin) // it need not read what it is given
    }),
  title: () => view?.title,
  stop: () => runtime?.stop?.(),
  receive: ({ given: [hook] }) => offered(runtime, "receive")(hook),
  render: () => offered(view, "render")(),
  handle: ({ given: [action, input] }) => offered(view, "handle")(action, new URLSearchParams(input)),
  async read({ given: [resource, input] }) {
    const { contentType, body } = await offered(view, "read")(resource, new URLSearchParams(input), { events: [] })
    return { contentType, body: Buffer.from(body).toString() }
  },
}

async function serve({ number, op, ...asked }) {
  try {
    await door("POST", "answer", { number, result: await operations[op](asked) })
  } catch (error) {
    console.error(error)
    await door("POST", "answer", { number, error: String(error?.message ?? error) })
  }
}

while (true) serve(await door("GET", "next"))
