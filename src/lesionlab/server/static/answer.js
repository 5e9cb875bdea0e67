// The open case's result: the risk and the flag, then the diagnoses by probability.
import { model } from "./api.js";
import { createElement, formatCount, formatPercent, getElement, setText } from "./dom.js";

let shownCase = null, shownResult;

export function renderAnswer(lesionCase) {
  const { result, error } = lesionCase, answer = getElement("answer"), hasPrediction = result?.status === "ok";
  // The box does not shrink during an edit, which would move the field under the pointer.
  answer.style.minHeight = lesionCase === shownCase && !result ? `${answer.offsetHeight}px` : "";
  const [headline, detail] = describeOutcome(lesionCase);
  setText(getElement("headline"), headline);
  setText(getElement("answer-detail"), detail);
  answer.className = result?.flagged ? "flagged" : (error || result) && !hasPrediction ? "no-result" : "";
  getElement("retry").hidden = !error || [413, 422].includes(error.status);
  getElement("classification").hidden = !hasPrediction;
  if (result !== shownResult) {
    getElement("probabilities").replaceChildren(...(hasPrediction ? createProbabilityRows(result) : []));
    getElement("inputs-used").textContent = hasPrediction ? describeInputs(result) : "";
    getElement("provenance").textContent = result
      ? `Model ${result.model_id} · request ${result.request_id} · ${lesionCase.scoredAt.toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}`
      : "";
  }
  [shownCase, shownResult] = [lesionCase, result];
}

/** Return the headline and the explanation for `lesionCase`. */
function describeOutcome({ result, error }) {
  if (error) return ["No result", error.message];
  if (!result) return ["Scoring…", ""];
  if (result.status !== "ok") {
    const { reason, advice } = result.images[0];
    const cause = result.images.length > 1 ? "No image can be used; see each one's cause." : `Rejected, because ${reason}. ${advice}`;
    return ["No result", `${cause} This says nothing about whether the lesion is harmless. If it concerns you, refer it as you would without this tool.`];
  }
  const unusedCount = result.images.filter((image) => image.status !== "ok").length;
  const caveats = [
    unusedCount && `${unusedCount} of ${formatCount(result.images.length, "image")} could not be used.`,
    ...new Set(result.images.filter((image) => image.status === "ok" && image.reason).map((image) => `Note that ${image.reason}.`)),
  ];
  const joinSentences = (...sentences) => [...sentences, ...caveats].filter(Boolean).join(" ");
  if (!model.malignant) {
    return [`Most probable: ${model.names[result.most_probable]}`, joinSentences("This model does not know which of its classes are malignant, so it flags nothing.")];
  }
  const target = model.sensitivity ? `, a threshold set to catch ${Number((100 * model.sensitivity).toFixed(1))}% of cancers` : "";
  const rule = `A risk of ${formatPercent(result.threshold)} or more is flagged${target}.`;
  const risk = `${formatPercent(result.p_malignant)} risk of malignancy`;
  return result.flagged
    ? [`Flagged: ${risk}`, joinSentences(rule, "Many flagged lesions are harmless.")]
    : [`Not flagged: ${risk}`, joinSentences(rule, "Some cancers are not flagged.")];
}

function createProbabilityRows(result) {
  return model.classes.toSorted((first, second) => result[`p_${second}`] - result[`p_${first}`]).map((name) => {
    const probability = result[`p_${name}`], isMalignant = model.malignant?.includes(name);
    const bar = createElement("div", { className: "probability-bar" });
    bar.style.width = `${100 * probability}%`;
    return createElement(
      "tr",
      { className: isMalignant ? "malignant" : "" },
      createElement("td", {}, model.names[name], createElement("span", { className: "muted" }, isMalignant && name !== "malignant" ? " (counts as malignant)" : "")),
      createElement("td", {}, bar),
      createElement("td", { className: "number" }, formatPercent(probability)),
    );
  });
}

/** Describe the values as the server parsed them, including any from DICOM tags. */
function describeInputs({ inputs, ignored_inputs }) {
  if (!model.fields.length) return "This model uses only the image.";
  const descriptions = model.fields.map(({ name, label }) => (
    `${label} ${inputs[name] ?? "unknown"}${ignored_inputs.includes(name) ? " (counts as unknown: the model was not trained on it)" : ""}`
  ));
  return `Details used: ${descriptions.join("; ")}.`;
}
