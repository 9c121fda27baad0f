// The HTTP client for the console's JSON routes.

// A JSON.parse reviver that keeps the source text of integers beyond 2^53, which a Number would round.
function preserveLargeInteger(name, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return isRounded && context?.source ? JSON.rawJSON(context.source) : value;
}

let viewRequests = new AbortController();

// Aborts the GET requests of the previous view, which also cancels their journal reads in the worker.
export function abortPendingRequests() {
  viewRequests.abort();
  viewRequests = new AbortController();
}

// Sends a GET request, or a POST request if `body` is defined, and returns the decoded response.
export async function fetchJson(path, query = {}, body = undefined) {
  const url = new URL(path, location.origin + location.pathname);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
  const options =
    body === undefined
      ? { signal: viewRequests.signal }
      : { method: "POST", body, headers: { "Content-Type": "application/json" } };
  const response = await fetch(url, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error(`the worker at ${url.host} is unreachable`);
  });
  if (!response.headers.get("Content-Type")?.includes("json")) {
    throw new Error(`${url.pathname} returned HTTP status ${response.status} without a JSON body`);
  }
  const result = JSON.parse(await response.text(), preserveLargeInteger);
  if (!response.ok) throw new Error(result.message);
  return result;
}
