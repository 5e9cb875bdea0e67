// Applying a spreadsheet to cases. The server parses it and matches its rows to the images.
import { model, postTable } from "./api.js";
import { getCaseName, openCase, removeCases, state } from "./cases.js";
import { formatCount } from "./dom.js";

/**
 * Fill the details of `cases` from the spreadsheet `file`, and merge the cases of one lesion.
 * Returns the cases that changed, a `summary` and `warnings`. Throws `RequestError`.
 */
export async function applySpreadsheet(file, cases) {
  const imagesByName = Map.groupBy(cases.flatMap((lesionCase) => lesionCase.images), (image) => image.name);
  const names = [...imagesByName.keys()], { rows } = await postTable(file, names);
  const rowsByImage = new Map(), warnings = [], unmatchedNames = [];
  names.forEach((name, index) => {
    const images = imagesByName.get(name);
    if (!rows[index]) unmatchedNames.push(name);
    else if (images.length > 1) warnings.push(`${formatCount(images.length, "image")} are named ${name}, so its row was not used.`);
    else rowsByImage.set(images[0], rows[index]);
  });
  const getRows = (lesionCase) => lesionCase.images.map((image) => rowsByImage.get(image)).filter(Boolean);
  const remainingCases = new Set(state.cases);
  const matchedCases = cases.filter((lesionCase) => remainingCases.has(lesionCase) && getRows(lesionCase).length);
  const groups = Map.groupBy(matchedCases, (lesionCase) => getRows(lesionCase)[0].lesion || lesionCase);
  const changedCases = [...groups.values()].map((group) => {
    const lesionCase = mergeCases(group, warnings);
    lesionCase.lesion = getRows(lesionCase)[0].lesion;
    for (const image of lesionCase.images) image.type = rowsByImage.get(image)?.image_type || image.type;
    for (const field of model.fields) fillField(lesionCase, field, getRows(lesionCase), warnings);
    return lesionCase;
  });
  const missing = unmatchedNames.length ? ` No row for ${formatList(unmatchedNames)}.` : "";
  const summary = `${file.name} has details for ${rowsByImage.size} of ${formatCount(names.length, "image")}.${missing}`;
  return { changedCases, summary, warnings };
}

/** Move the images and the typed details of every case of `group` into its first, and return that. */
function mergeCases([target, ...others], warnings) {
  for (const other of others) {
    target.images = [...target.images, ...other.images];
    for (const { name, label } of model.fields.filter((field) => other.typedFields.has(field.name))) {
      if (!target.typedFields.has(name)) target.values.set(name, other.values.get(name));
      else if (target.values.get(name) !== other.values.get(name)) {
        warnings.push(`${getCaseName(other)} joined ${getCaseName(target)}, which keeps its own ${label}.`);
      }
      target.typedFields.add(name);
    }
    if (state.openCase === other) openCase(target);
  }
  if (others.length) removeCases(others);
  return target;
}

/** Set `field` from the `rows` of the case's images. A typed value takes priority. */
function fillField(lesionCase, { name, label }, rows, warnings) {
  const values = [...new Set(rows.map((row) => row.inputs[name]).filter(Boolean))], caseName = getCaseName(lesionCase);
  if (lesionCase.typedFields.has(name)) {
    if (values.some((value) => value !== lesionCase.values.get(name))) {
      warnings.push(`${caseName} keeps the ${label} that you typed; the spreadsheet has ${formatList(values)}.`);
    }
  } else if (values.length > 1) {
    lesionCase.values.delete(name);
    warnings.push(`The rows of ${caseName} disagree on ${label} (${formatList(values)}), so it is left empty.`);
  } else if (values.length) lesionCase.values.set(name, values[0]);
}

function formatList(values, maxCount = 5) {
  return values.slice(0, maxCount).join(", ") + (values.length > maxCount ? ` and ${values.length - maxCount} more` : "");
}
