// The reference cases that are most similar to the open case's first usable image.
import { model, postImages } from "./api.js";
import { createElement, getElement } from "./dom.js";

let shownImage = null, controller;

/** Show the neighbours of `lesionCase`, which may be null. They do not depend on its details. */
export function renderSimilar(lesionCase) {
  if (!model.has_similar || (lesionCase && !lesionCase.result && lesionCase.images.includes(shownImage))) return;
  const image = lesionCase?.images[lesionCase.result?.images.findIndex(({ status }) => status === "ok")] ?? null;
  if (image === shownImage) return;
  shownImage = image;
  controller?.abort();
  controller = new AbortController();
  getElement("similar").hidden = !image;
  getElement("similar-cases").replaceChildren();
  if (image) showNeighbours(image, controller.signal);
}

async function showNeighbours(image, signal) {
  getElement("similar-status").textContent = "Searching…";
  const { similar, error } = await postImages("v1/similar", [image], [], signal).catch((error) => ({ error }));
  if (signal.aborted) return;
  getElement("similar-status").textContent = error?.message
    ?? `The reference cases nearest to ${image.name}, with their recorded diagnoses. Lesions that look alike can differ in diagnosis.`;
  getElement("similar-cases").replaceChildren(...(similar ?? []).map(createNeighbourItem));
}

function createNeighbourItem({ other, name, similarity, photograph }) {
  const caption = createElement("figcaption", {}, createElement("b", {}, name), `${other}, similarity ${similarity.toFixed(2)}`);
  const thumbnail = photograph ? createElement("img", { src: photograph, alt: `Reference image ${other}` }) : "";
  return createElement("li", {}, createElement("figure", {}, thumbnail, caption));
}
