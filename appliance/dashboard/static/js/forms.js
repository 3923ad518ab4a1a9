// Buttons and dialogs that change something. An action returns what to tell the operator, or throws.

import { h, safe } from "./dom.js";
import { sentence } from "./format.js";
import { isOperator, refresh } from "./state.js";

let fading;

export function toast(text) {
  const element = document.getElementById("toast");
  element.textContent = safe(text);
  clearTimeout(fading);
  fading = setTimeout(() => element.replaceChildren(), 6000);
}

/** An auditor is not offered what the supervisor would refuse. */
export const operatorButton = (label, onclick, kind) => isOperator() && h("button", { onclick, class: kind }, label);

async function perform(button, action, onFailure) {
  button.disabled = true;
  try {
    const said = await action();
    if (said) toast(said);
  } catch (error) {
    onFailure(sentence(error.message));
  } finally {
    button.disabled = false;
    refresh();
  }
}

/** A click handler. */
export const act = (action) => (event) => perform(event.currentTarget, action, toast);

/** The action gets the form's values. If it fails, what was typed stays, beside the reason. */
export function form(selector, action, ...content) {
  const onsubmit = (event) => {
    event.preventDefault();
    const element = event.currentTarget;
    const button = element.querySelector("button.primary");
    const alert = element.querySelector("[role=alert]");
    if (button.disabled) return;
    alert?.replaceChildren();
    const submit = () => action(Object.fromEntries(new FormData(element))).then((said) => (element.reset(), said));
    perform(button, submit, (text) => (alert ? (alert.textContent = safe(text)) : toast(text)));
  };
  const onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.currentTarget.requestSubmit();
  };
  return h(selector, { onsubmit, onkeydown }, content);
}

export function ask({ title, about, fields, verb, isDangerous, action }) {
  const dialog = h(
    "dialog",
    { "aria-label": title },
    form(
      "form.stack",
      (values) => action(values).then((said) => (dialog.close(), said)),
      h("h2", {}, title),
      about && h("p.dim", {}, about),
      fields,
      h("p", { role: "alert" }),
      h(
        "div.row",
        {},
        h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
        h("button.primary", { class: isDangerous && "danger" }, verb),
      ),
    ),
  );
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}

export const textField = (name, label, attributes) =>
  h("label", {}, label, h("textarea", { name, rows: 3, ...attributes }));

/** Its value is the index of the choice, since showing a text may have changed it. */
export function choiceField(name, label, anything, choices) {
  const options = choices.map((value, at) => h("option", { value: at }, value));
  return h("label", {}, label, h("select", { name }, anything && h("option", { value: "" }, anything), options));
}
