// The open case's photographs, each with its saliency map or the reason for its rejection.
import { model, postImages } from "./api.js";
import { scoreCase } from "./cases.js";
import { createElement, getElement, setValue } from "./dom.js";

let shownImages = null, shownResult, views = [], previewController, mapController;

/** Show the images of `lesionCase`, which may be null, and cancel the requests for any others. */
export function renderImages(lesionCase) {
  const images = lesionCase?.images ?? null, result = lesionCase?.result ?? null, hasNewImages = images !== shownImages;
  if (hasNewImages) {
    previewController?.abort();
    previewController = new AbortController();
    for (const view of views) URL.revokeObjectURL(view.objectUrl);
    views = (images ?? []).map((image) => createView(lesionCase, image, previewController.signal));
    getElement("images").replaceChildren(...views.map((view) => view.element));
  }
  views.forEach((view, index) => setValue(view.typeSelect, images[index].type));
  if (hasNewImages || result !== shownResult) {
    mapController?.abort();
    mapController = new AbortController();
    getElement("map-help").textContent = "";
    for (const view of views) view.showOverlays();
    if (result) showMaps(lesionCase, result, mapController.signal);
  }
  [shownImages, shownResult] = [images, result];
  if (!lesionCase) return;
  const isRejected = result ? result.status !== "ok" : false;
  getElement("pick-case-files").textContent = isRejected ? "Add a new photograph of this lesion" : "Add an image of this lesion";
  getElement("pick-case-files").classList.toggle("primary", isRejected);
}

/** Add `images` to `lesionCase`, which keeps its details. */
export function addImages(lesionCase, images) {
  lesionCase.images = [...lesionCase.images, ...images];
  scoreCase(lesionCase);
}

function removeImage(lesionCase, image) {
  lesionCase.images = lesionCase.images.filter((other) => other !== image);
  scoreCase(lesionCase);
  getElement("pick-case-files").focus();
}

function createFigure(content, caption, className = "") {
  return createElement("figure", { className }, content, createElement("figcaption", {}, caption));
}

function createView(lesionCase, image, signal) {
  const objectUrl = URL.createObjectURL(image.file);
  const photograph = createElement("img", { src: objectUrl, alt: `Photograph ${image.name}` });
  // Browsers cannot decode DICOM, and most cannot decode HEIC or TIFF.
  photograph.addEventListener("error", () => postImages("v1/preview", [image], [], signal).then(
    (preview) => (photograph.src = preview.photograph),
    () => photograph.replaceWith(createElement("div", { className: "placeholder muted" }, "No preview")),
  ), { once: true });
  const photographFigure = createFigure(photograph, image.name.split("/").at(-1));
  const figures = createElement("div", { className: "figures" }, photographFigure);
  const typeSelect = createElement(
    "select",
    { ariaLabel: `Image type of ${image.name}`, hidden: !model.image_types.length },
    new Option("Image type unknown", ""),
    ...model.image_types.map((name) => new Option(name, name)),
  );
  typeSelect.oninput = () => ((image.type = typeSelect.value), scoreCase(lesionCase));
  const removeButton = createElement("button", { ariaLabel: `Remove image ${image.name}`, onclick: () => removeImage(lesionCase, image) }, "Remove image");
  const toolbar = createElement("div", { className: "bar", hidden: lesionCase.images.length < 2 }, typeSelect, removeButton);
  const showOverlays = (...elements) => {
    while (photographFigure.nextSibling) photographFigure.nextSibling.remove();
    figures.append(...elements);
  };
  return { element: createElement("div", { className: "case-image" }, figures, toolbar), objectUrl, typeSelect, showOverlays };
}

/** Return the most probable class, among the malignant ones if the case is flagged. */
function chooseExplainedClass(result) {
  if (!result.flagged) return result.most_probable;
  return model.malignant.reduce((best, name) => (result[`p_${name}`] > result[`p_${best}`] ? name : best));
}

async function showMaps({ images, values }, result, signal) {
  const className = chooseExplainedClass(result), diagnosis = model.names[className], caseViews = views, usableIndexes = [];
  result.images.forEach(({ status, reason, advice }, index) => {
    if (status !== "ok") caseViews[index].showOverlays(createElement("p", { className: "field-error" }, `Not used: ${reason}. ${images.length > 1 ? advice : ""}`));
    else if (model.has_maps) {
      const progress = createElement("progress", { ariaLabel: "Computing the saliency map" });
      caseViews[index].showOverlays(createFigure(createElement("div", { className: "placeholder" }, progress), "Computing the saliency map…", "is-loading"));
      usableIndexes.push(index);
    }
  });
  for (const index of usableIndexes) {
    const path = `v1/explain?${new URLSearchParams({ class: className, repeat: true })}`;
    const response = await postImages(path, [images[index]], values, signal).catch((error) => ({ error }));
    if (signal.aborted) return;
    if (response.error) {
      caseViews[index].showOverlays(createElement("p", { className: "muted" }, `No saliency map. ${response.error.message}`));
      continue;
    }
    const overlays = [[response.map, "Saliency map"], [response.attention, "Attention"]].filter(([src]) => src);
    caseViews[index].showOverlays(...overlays.map(([src, caption]) => createFigure(createElement("img", { src, alt: `${caption} of ${images[index].name}` }), caption)));
    getElement("map-help").textContent = `Covering the outlined part lowers the probability of “${diagnosis}” the most. That shows where the model looked, not that it is right.`;
  }
}
