// Requests to the service. The admin key travels as a header, never as a cookie, so no other site
// can act with it.

const KEY = "fm-admin-key";

export const adminKey = {
  get: () => sessionStorage.getItem(KEY),
  set: (key) => sessionStorage.setItem(KEY, key),
  forget: () => sessionStorage.removeItem(KEY),
};

/** The key in the link that `fm serve` prints. It is taken out of the address bar at once. */
export function takeKeyFromLink() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (key) history.replaceState(null, "", location.pathname + location.search);
  return key;
}

export function request(url, options = {}) {
  const key = adminKey.get();
  const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
  return fetch(url, { ...options, headers });
}

/** Save a route's answer as a file. A plain link could not carry the key. */
export async function download(route, filename) {
  const response = await request(route);
  if (!response.ok) throw new Error((await response.json()).error);
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: filename }).click();
  URL.revokeObjectURL(href);
}

/** Post a form or JSON. Resolves to the answer, or rejects with the service's own message. */
export async function post(route, body) {
  const content =
    body instanceof FormData
      ? { body }
      : { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const response = await request(route, { method: "POST", ...content });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}
