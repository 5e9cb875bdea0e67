// Requests to the server.

/** The response of /v1/model, filled by `loadModel`. */
export const model = {};
let token = "";

export class RequestError extends Error {
  /** `status` is the HTTP status code, or 0 if there was no JSON response. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** Return the JSON response, retrying while the server is busy. Throws `RequestError`, also on abort. */
async function fetchJson(path, options = {}) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  let response, payload;
  try {
    while ((response = await fetch(path, { ...options, headers })).status === 503 && response.headers.has("Retry-After")) {
      await new Promise((resolve) => setTimeout(resolve, 1000 * (Number(response.headers.get("Retry-After")) || 1)));
    }
    payload = await response.json();
  } catch {
    throw new RequestError("The server did not respond, or the file was moved or changed.", 0);
  }
  if (!response.ok) throw new RequestError(payload.detail, response.status);
  // After a restart with another model, the page's classes and fields no longer describe the response.
  if (model.model_id && payload.model_id !== model.model_id) {
    throw new RequestError("The server now runs another model. Reload the page.", 0);
  }
  return payload;
}

export async function loadModel(newToken) {
  token = newToken;
  Object.assign(model, await fetchJson("v1/model"));
}

/** Post `images` and the field `values` to `path`. File names are not sent. */
export function postImages(path, images, values, signal) {
  const body = new FormData();
  for (const [name, value] of values) body.append(name, value);
  for (const { file, type } of images) {
    body.append("image", file, "image");
    if (images.length > 1 && !model.fields.some(({ name }) => name === "image_type")) body.append("image_type", type);
  }
  return fetchJson(path, { method: "POST", body, signal });
}

/** Return the row of the spreadsheet `file` for each of `imageNames`. */
export function postTable(file, imageNames) {
  const body = new FormData();
  body.append("table", file);
  body.append("images", new Blob([JSON.stringify(imageNames)]));
  return fetchJson("v1/table", { method: "POST", body });
}
