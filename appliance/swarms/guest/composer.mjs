// Runs an agent's context.ts, and prints the messages that it composes.
import { execFileSync } from "node:child_process"
import { readFile } from "node:fs/promises"

const WORKSPACE = "/input/workspace"
const source = `${WORKSPACE}/context.ts`
const built = "/tmp/context.mjs"

async function read(path) {
  if (path.startsWith("/") || path.split("/").includes("..")) throw new Error(`${path} is not a path within the workspace`)
  return readFile(`${WORKSPACE}/${path}`, "utf8")
}

// What the composer prints is its log.
const print = process.stdout.write.bind(process.stdout)
process.stdout.write = process.stderr.write.bind(process.stderr)

const place = `--define:import.meta.url="file://${source}"`
execFileSync("esbuild", [source, "--bundle", "--platform=node", "--format=esm", "--log-level=error", place, `--outfile=${built}`])
const { default: compose } = await import(built)
if (typeof compose !== "function") throw new Error("context.ts must export a default function")
const context = JSON.parse(await readFile("/input/context.json", "utf8"))
print(JSON.stringify((await compose({ ...context, read })) ?? null), () => process.exit(0))
