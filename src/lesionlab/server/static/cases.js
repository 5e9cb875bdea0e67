// The cases and their scoring. A case is one lesion: its images, its own details and one result.
import { model, postImages } from "./api.js";

const MAX_CONCURRENT_REQUESTS = 4;
const NUMBER_PATTERN = /^-?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i;

export const state = { cases: [], openCase: null };
/** Dispatches "change" whenever `state` or a case changes. */
export const events = new EventTarget();
const queue = new Set();
let activeRequestCount = 0;

export const notifyChange = () => events.dispatchEvent(new Event("change"));
export const isPending = (lesionCase) => !lesionCase.result && !lesionCase.error;
export const getCaseName = (lesionCase) => lesionCase.lesion || lesionCase.images[0].name;

/** Return a case without details for `images`, each `{ file, name, type }`. */
export function createCase(images) {
  return { images, lesion: "", values: new Map(), typedFields: new Set(), result: null, error: null, rank: -1 };
}

export function openCase(lesionCase) {
  state.openCase = lesionCase;
  notifyChange();
}

export function removeCases(cases) {
  const removed = new Set(cases);
  removed.forEach(discardResult);
  state.cases = state.cases.filter((lesionCase) => !removed.has(lesionCase));
  openCase(removed.has(state.openCase) ? null : state.openCase);
}

/** Return the cases by descending risk. A case keeps its rank while it is edited. */
export function rankCases(cases = state.cases) {
  return cases.toSorted((first, second) => second.rank - first.rank);
}

/** Return the message for an invalid `text` in `field`, else "". */
export function validateField(field, text = "") {
  if (field.kind !== "numeric" || !text.trim()) return "";
  const value = Number(text.replace(",", ".")), [min, max] = field.range ?? [-Infinity, Infinity];
  if (NUMBER_PATTERN.test(text.trim()) && value >= min && value <= max) return "";
  return `${field.label} must be a number${field.range ? ` from ${min} to ${max}` : ""}, or empty.`;
}

/** Discard the result of `lesionCase` at once, and request a new one after `delayMs`. */
export function scoreCase(lesionCase, delayMs = 0) {
  discardResult(lesionCase);
  const message = model.fields.map((field) => validateField(field, lesionCase.values.get(field.name))).find(Boolean);
  if (message) lesionCase.error = { message, status: 422 };
  else lesionCase.timer = setTimeout(() => (queue.add(lesionCase), startRequests()), delayMs);
  notifyChange();
}

/** Resolve once none of `cases` that remain in the worklist is pending. */
export async function waitUntilScored(cases) {
  while (cases.some((lesionCase) => isPending(lesionCase) && state.cases.includes(lesionCase))) {
    await new Promise((resolve) => events.addEventListener("change", resolve, { once: true }));
  }
}

function discardResult(lesionCase) {
  clearTimeout(lesionCase.timer);
  lesionCase.controller?.abort();
  queue.delete(lesionCase);
  lesionCase.result = lesionCase.error = null;
}

function startRequests() {
  while (queue.size && activeRequestCount < MAX_CONCURRENT_REQUESTS) {
    const lesionCase = queue.has(state.openCase) ? state.openCase : queue.values().next().value;
    queue.delete(lesionCase);
    activeRequestCount++;
    requestResult(lesionCase).finally(() => (activeRequestCount--, startRequests()));
  }
}

async function requestResult(lesionCase) {
  const { signal } = (lesionCase.controller = new AbortController()), { images, values } = lesionCase;
  const path = images.every((image) => image.wasScored) ? "v1/predict?repeat=true" : "v1/predict";
  const outcome = await postImages(path, images, values, signal).then((result) => ({ result }), (error) => ({ error }));
  if (signal.aborted) return;
  const { result } = Object.assign(lesionCase, outcome, { scoredAt: new Date() });
  if (result) for (const image of images) image.wasScored = true;
  // Flagged cases come first, because one image and several images can have different thresholds.
  lesionCase.rank = result?.status === "ok" ? (result.p_malignant ?? 0) + (result.flagged ? 1 : 0) : -1;
  notifyChange();
}
