// Connects the forms and buttons of each server-rendered page, and polls for live progress.

import { adminKey, download, post, request, takeKeyFromLink } from "./api.js";
import { byId, reporting, say } from "./dom.js";
import { startPredictionForm } from "./prediction.js";
import { startTrainingForm } from "./training.js";

const POLL_MILLISECONDS = 700;
const alert = byId("alert");
let rendered, timer;

/** Fetch this page again, with the key if there is one, and show it if it has changed. */
async function refresh() {
  const html = await (await request(location.href)).text();
  if (html === rendered) return;
  rendered = html;
  const page = new DOMParser().parseFromString(html, "text/html");
  document.title = page.title;
  document.querySelector("main").replaceWith(page.querySelector("main"));
  start();
}

function pollWhileLive() {
  clearTimeout(timer);
  if (!document.querySelector("[data-live]")) return;
  timer = setTimeout(async () => {
    const lost = "The service does not answer. Trying again…";
    try {
      await refresh();
      if (alert.textContent === lost) say(alert, "");
    } catch {
      say(alert, lost);
    }
    pollWhileLive();
  }, POLL_MILLISECONDS);
}

async function unlock(key) {
  adminKey.set(key);
  rendered = null;
  if (byId("unlock")) byId("unlock").hidden = true;
  try {
    await refresh();
  } finally {
    if (byId("unlock")) {
      adminKey.forget();
      byId("unlock").hidden = false;
    }
    byId("lock").hidden = !adminKey.get();
  }
  if (byId("unlock")) throw new Error("That is not the admin key.");
}

function signIn() {
  const key = takeKeyFromLink() ?? adminKey.get();
  if (key) reporting(alert, () => unlock(key))();
}

async function act({ currentTarget: button }) {
  button.disabled = true; // A double click must not roll back twice.
  try {
    await post(button.dataset.post, JSON.parse(button.dataset.body ?? "{}"));
    await refresh();
  } finally {
    button.disabled = false;
  }
}

function start() {
  for (const button of document.querySelectorAll("[data-post]")) {
    button.onclick = reporting(alert, act);
  }
  for (const button of document.querySelectorAll("[data-download]")) {
    const { download: route, filename } = button.dataset;
    button.onclick = reporting(alert, () => download(route, filename));
  }
  if (byId("unlock")) {
    byId("unlock").hidden = false;
    byId("unlock").onsubmit = reporting(alert, () => unlock(byId("key").value.trim()));
  }
  if (byId("train")) startTrainingForm(byId("train"));
  if (byId("predict")) startPredictionForm(byId("predict"));
  pollWhileLive();
}

byId("lock").onclick = () => {
  adminKey.forget();
  location.reload();
};
window.onhashchange = signIn; // The link may be pasted into a tab that already shows the console.
start();
signIn();
