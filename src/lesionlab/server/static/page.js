// The entry point: loads the model's description, connects the controls and schedules rendering.
import { renderAnswer } from "./answer.js";
import { loadModel, model } from "./api.js";
import { events, getCaseName, removeCases, scoreCase, state, waitUntilScored } from "./cases.js";
import { downloadCsv } from "./csv.js";
import { formatCount, formatPercent, getElement, setText } from "./dom.js";
import { listDroppedFiles, takeChosenFiles } from "./files.js";
import { renderForm } from "./form.js";
import { addImages, renderImages } from "./images.js";
import { addFiles, addSpreadsheet, clearMessages } from "./intake.js";
import { renderSimilar } from "./similar.js";
import { handleWorklistKey, renderWorklist } from "./worklist.js";

const MAX_PRESS_MS = 1500;
let isRenderScheduled = false, pressEndTime = 0;

function renderPage() {
  const { cases, openCase } = state;
  document.body.classList.toggle("has-cases", cases.length > 0);
  getElement("workspace").hidden = !cases.length;
  getElement("case").hidden = !openCase;
  renderWorklist();
  renderImages(openCase);
  renderSimilar(openCase);
  if (!openCase) return;
  setText(getElement("name"), getCaseName(openCase));
  renderAnswer(openCase);
  renderForm(openCase);
}

/** Render in the next frame in which no button is pressed: moving a pressed button would lose its click. */
function scheduleRender() {
  if (isRenderScheduled) return;
  isRenderScheduled = true;
  requestAnimationFrame(() => {
    isRenderScheduled = false;
    if (performance.now() < pressEndTime) scheduleRender();
    else renderPage();
  });
}

async function showModel(token = "") {
  try {
    await loadModel(token);
  } catch (error) {
    const needsToken = error.status === 401;
    getElement("error").textContent = needsToken ? (token ? "The token is incorrect." : "") : error.message;
    getElement("login").hidden = !needsToken;
    return getElement("token").focus();
  }
  clearMessages();
  getElement("cautions").textContent = model.cautions.join(" ");
  getElement("card").innerHTML = model.card_html; // The server rendered it with raw HTML, links and images disabled.
  if (model.malignant) getElement("prevalence").textContent = `The probabilities hold where ${formatPercent(model.prevalence)} of lesions are malignant.`;
  getElement("table").accept = [...model.table_suffixes, ".txt"].join(",");
  getElement("login").hidden = true;
  getElement("start").hidden = getElement("about").hidden = false;
}

function connectFileInput(id, handleFiles) {
  getElement(`pick-${id}`).onclick = () => getElement(id).click();
  getElement(id).onchange = () => {
    const items = takeChosenFiles(getElement(id));
    if (items.length) handleFiles(items);
  };
}

function confirmRemoval(cases, question) {
  if (!confirm(question)) return;
  removeCases(cases);
  clearMessages();
  getElement("pick-files").focus();
}

events.addEventListener("change", scheduleRender);
document.onpointerdown = ({ target }) => (pressEndTime = target.closest("button, summary") ? performance.now() + MAX_PRESS_MS : 0);
document.onpointerup = document.onpointercancel = () => (pressEndTime = 0);
document.ondragover = (event) => (event.preventDefault(), document.body.classList.add("dragging"));
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = async (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  if (model.classes) addFiles(await listDroppedFiles(event.dataTransfer));
};
// A photograph or map that is dragged within the page would otherwise be dropped as a new case.
document.ondragstart = (event) => event.preventDefault();
window.onbeforeprint = renderPage;

connectFileInput("files", addFiles);
connectFileInput("directory", addFiles);
connectFileInput("table", ([{ file }]) => addSpreadsheet(file));
connectFileInput("case-files", (items) => addImages(state.openCase, items.map((item) => ({ ...item, type: "" }))));
getElement("rows").onkeydown = handleWorklistKey;
getElement("retry").onclick = () => state.cases.filter(({ error }) => error).forEach((lesionCase) => scoreCase(lesionCase));
getElement("remove-case").onclick = () => confirmRemoval([state.openCase], `Remove ${getCaseName(state.openCase)} and its details from the worklist?`);
getElement("clear").onclick = () => confirmRemoval(state.cases, `Clear the worklist of ${formatCount(state.cases.length, "case")}?`);
getElement("download").onclick = () => waitUntilScored(state.cases).then(downloadCsv);
getElement("print").onclick = () => waitUntilScored([state.openCase]).then(() => window.print());
getElement("login").onsubmit = (event) => {
  event.preventDefault();
  showModel(getElement("token").value.replace(/[^ -~]/g, "").trim());
};
showModel();
