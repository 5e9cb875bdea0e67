// The ranked list of cases.
import { model } from "./api.js";
import { getCaseName, isPending, openCase, rankCases, state } from "./cases.js";
import { createElement, formatCount, formatPercent, getElement, setText } from "./dom.js";

/** Each case keeps its row, so that a click or the focus survives an update. */
const rowsByCase = new WeakMap();

export function renderWorklist() {
  const list = getElement("rows"), focusedElement = document.activeElement, rankedCases = rankCases();
  const rows = rankedCases.map((lesionCase) => updateRow(lesionCase, state.openCase ?? rankedCases[0]));
  const currentRows = [...list.children];
  if (rows.length !== currentRows.length || rows.some((row, index) => row !== currentRows[index])) {
    const { scrollTop } = list;
    list.replaceChildren(...rows);
    list.scrollTop = scrollTop;
    if (list.contains(focusedElement)) focusedElement.focus({ preventScroll: true });
  }
  setText(getElement("status"), summarizeCases());
}

/** Open the previous or next case on an arrow key. The list is one tab stop. */
export function handleWorklistKey(event) {
  const row = event.target.closest("li");
  const targets = { ArrowUp: row?.previousElementSibling, ArrowDown: row?.nextElementSibling };
  const button = targets[event.key]?.firstElementChild;
  if (!button) return;
  event.preventDefault();
  button.focus();
  button.click();
}

function updateRow(lesionCase, tabStopCase) {
  if (!rowsByCase.has(lesionCase)) {
    const cells = ["case-name", "risk", "muted"].map((className) => createElement("span", { className }));
    rowsByCase.set(lesionCase, createElement("li", {}, createElement("button", { onclick: () => openCase(lesionCase) }, ...cells)));
  }
  const row = rowsByCase.get(lesionCase), button = row.firstElementChild, [name, risk, detail] = button.children;
  const { result, images, values } = lesionCase;
  const details = [
    result?.status === "ok" && model.names[result.most_probable],
    images.length > 1 && formatCount(images.length, "image"),
    model.fields.map((field) => values.get(field.name)).filter(Boolean).join(", ") || "no details",
  ];
  setText(name, getCaseName(lesionCase));
  setText(risk, describeRisk(lesionCase));
  setText(detail, details.filter(Boolean).join("; "));
  risk.classList.toggle("flagged", Boolean(result?.flagged));
  button.ariaCurrent = lesionCase === state.openCase;
  button.tabIndex = lesionCase === tabStopCase ? 0 : -1;
  return row;
}

function describeRisk(lesionCase) {
  const { result } = lesionCase;
  if (isPending(lesionCase)) return "Scoring…";
  if (result?.status !== "ok") return "No result";
  return model.malignant ? formatPercent(result.p_malignant) + (result.flagged ? " flagged" : "") : "";
}

function summarizeCases() {
  const countCases = (predicate) => state.cases.filter(predicate).length;
  const pendingCount = countCases(isPending);
  const failedCount = countCases((lesionCase) => !isPending(lesionCase) && lesionCase.result?.status !== "ok");
  return [
    formatCount(state.cases.length, "case") + (model.malignant ? " by risk" : ""),
    model.malignant && `${countCases(({ result }) => result?.flagged)} flagged`,
    failedCount && `${failedCount} without a result`,
    pendingCount && `${pendingCount} to score`,
  ].filter(Boolean).join(", ");
}
