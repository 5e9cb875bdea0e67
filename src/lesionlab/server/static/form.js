// The fields for the open case's details, built from the model's inputs.
import { model } from "./api.js";
import { scoreCase, state, validateField } from "./cases.js";
import { createElement, getElement, setValue } from "./dom.js";

const TYPING_DELAY_MS = 300;
let shownCase = null, controls = [];

export function renderForm(lesionCase) {
  // New controls for each case: the undo history of a text field would restore another patient's value.
  if (lesionCase !== shownCase) {
    controls = model.fields.map((field, index) => createControl(lesionCase, field, `field-${index}`));
    getElement("fields").replaceChildren(...controls.map((control, index) => (
      createElement("div", {}, createElement("label", { htmlFor: control.id }, model.fields[index].label), control)
    )));
    shownCase = lesionCase;
  }
  getElement("details").hidden = !model.fields.length;
  model.fields.forEach((field, index) => {
    const control = controls[index], value = lesionCase.values.get(field.name) ?? "";
    setValue(control, value);
    control.ariaInvalid = Boolean(validateField(field, value));
  });
}

function createControl(lesionCase, field, id) {
  const isNumeric = field.kind === "numeric";
  // An input of type "number" reports invalid text as empty, which would be scored as unknown.
  const control = isNumeric
    ? createElement("input", { id, inputMode: field.range ? "decimal" : "text", autocomplete: "off" })
    : createElement("select", { id }, new Option("Unknown", ""), ...field.categories.map((name) => new Option(name, name)));
  control.oninput = () => {
    if (lesionCase !== state.openCase) return;
    lesionCase.values.set(field.name, control.value);
    if (control.value) lesionCase.typedFields.add(field.name);
    else lesionCase.typedFields.delete(field.name);
    scoreCase(lesionCase, isNumeric ? TYPING_DELAY_MS : 0);
  };
  return control;
}
