// Turning dropped or chosen files into cases, and reporting the files that were not used.
import { createCase, openCase, rankCases, scoreCase, state, waitUntilScored } from "./cases.js";
import { createElement, formatCount, getElement } from "./dom.js";
import { classifyFiles } from "./files.js";
import { applySpreadsheet } from "./spreadsheet.js";

const MAX_SHOWN_WARNINGS = 5;
/** A spreadsheet that was added to an empty worklist. It applies only to the next images. */
let pendingTable = null;

/** Add one case per image of `items`. A spreadsheet applies to those cases, or else to all cases. */
export async function addFiles(items) {
  const { images, tables, skipped } = classifyFiles(items);
  const table = tables.length > 1 ? null : (tables[0]?.file ?? (images.length ? pendingTable : null));
  clearMessages();
  if (tables.length > 1) {
    skipped.push(...tables.map((item) => ({ ...item, reason: "one of several spreadsheets" })));
    getElement("error").textContent = "There are several spreadsheets, so none was used. Add the right one on its own.";
  }
  showSkippedFiles(skipped);
  if (images.length) await addCases(images.map((image) => createCase([image])), table);
  else if (table) await addSpreadsheet(table);
  else getElement("error").textContent ||= "The selection contains no images.";
}

/** Apply the spreadsheet `file` to the worklist, or to the next images if the worklist is empty. */
export async function addSpreadsheet(file) {
  if (state.cases.length) {
    for (const lesionCase of await fillCases(file, state.cases)) scoreCase(lesionCase);
  } else {
    pendingTable = file;
    getElement("message").textContent = `${file.name} will be applied to the images that you add next.`;
  }
}

export function clearMessages() {
  getElement("error").textContent = getElement("message").textContent = "";
  showSkippedFiles([]);
}

async function addCases(cases, table) {
  pendingTable = null;
  state.cases = [...state.cases, ...cases];
  // A batch opens no case until it is ranked, so that the open case never changes while the user types.
  openCase(cases.length === 1 ? cases[0] : null);
  if (table) await fillCases(table, cases);
  const allCases = new Set(state.cases), addedCases = cases.filter((lesionCase) => allCases.has(lesionCase));
  for (const lesionCase of addedCases) scoreCase(lesionCase);
  await waitUntilScored(addedCases);
  const topCase = rankCases(addedCases).find((lesionCase) => state.cases.includes(lesionCase));
  if (topCase && !state.openCase) openCase(topCase);
}

/** Call `applySpreadsheet`, show its outcome, and return the cases that changed. */
async function fillCases(file, cases) {
  try {
    const { changedCases, summary, warnings } = await applySpreadsheet(file, cases);
    const hiddenCount = warnings.length - MAX_SHOWN_WARNINGS, suffix = hiddenCount > 0 ? ` And ${hiddenCount} more.` : "";
    getElement("message").textContent = summary;
    getElement("error").textContent = warnings.slice(0, MAX_SHOWN_WARNINGS).join(" ") + suffix;
    return changedCases;
  } catch (error) {
    getElement("error").textContent = `The spreadsheet was not used. ${error.message}`;
    return [];
  }
}

function showSkippedFiles(skipped) {
  getElement("skipped").hidden = !skipped.length;
  getElement("skipped-count").textContent = `Skipped ${formatCount(skipped.length, "file")}`;
  getElement("skipped-files").replaceChildren(...skipped.map(({ name, reason }) => createElement("li", {}, `${name}: ${reason}`)));
}
