// Requests to the service. The admin key travels as a header, never as a cookie, so no other site
// can act with it.

const KEY = "fm-admin-key";

export const adminKey = {
  get: () => sessionStorage.getItem(KEY),
  set: (key) => sessionStorage.setItem(KEY, key),
  forget: () => sessionStorage.removeItem(KEY),
};

export function request(url, options = {}) {
  const key = adminKey.get();
  const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
  return fetch(url, { ...options, headers });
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
