// The training form: /preview after each change, then /train.

import { post } from "./api.js";
import { byId, copyOf, reporting, say } from "./dom.js";

// A preview reads only the start of a text file, so the rest need not be sent.
const PREVIEW_BYTES = 8 << 20;
const TEXT_FILE = /\.(csv|tsv|txt|jsonl|ndjson|libsvm|libffm)$/i;

export function startTrainingForm(form) {
  const target = byId("target");
  let columns = new Map(); // a column's name -> its row of the table
  let previews = 0;
  let pending; // the service runs only a few previews at once

  function options() {
    const chosen = {};
    for (const input of form.querySelectorAll("[data-option]")) {
      if (input.value) chosen[input.dataset.option] = input.value;
    }
    for (const [name, row] of columns) {
      if (name === target.value) continue;
      const [type, open] = row.querySelectorAll("select, input");
      if (type.value) (chosen[type.value] ??= []).push(name);
      if (open.checked && !open.disabled) (chosen.open ??= []).push(name);
    }
    return chosen;
  }

  function upload(route, bytes) {
    const [file] = byId("file").files;
    const body = new FormData();
    body.append("options", JSON.stringify(options()));
    body.append("file", TEXT_FILE.test(file.name) ? file.slice(0, bytes) : file, file.name);
    return post(route, body);
  }

  function listColumns(names, rows) {
    columns = new Map(names.map((name) => [name, columnRow(name, rows)]));
    target.replaceChildren(target.options[0], ...names.map((name) => new Option(name, name)));
    target.value = "";
    byId("columns").tBodies[0].replaceChildren(...columns.values());
    byId("columns").hidden = names.length < 2;
    for (const step of form.querySelectorAll("fieldset")) step.disabled = !names.length;
  }

  async function preview(event) {
    const number = ++previews;
    if (event.target.matches("#file, #encoding")) {
      listColumns([], []);
      showVerdict({ notes: [] });
      if (!byId("file").files.length) return;
    }
    if (event.target.matches("tbody select")) {
      // Only categories can be open, and the next preview has yet to say what this column is.
      event.target.closest("tr").querySelector("input").disabled = true;
    }
    await Promise.allSettled([pending]);
    if (number !== previews) return;
    pending = upload("preview", PREVIEW_BYTES);
    const found = await pending;
    if (number !== previews) return; // a later change is on its way
    if (!columns.size) listColumns(found.columns, found.rows);
    // Only a libsvm or libffm file needs no target, and its one column is the label.
    if (!target.value && !found.problem) target.value = found.columns[0];
    for (const [name, row] of columns) {
      row.hidden = name === target.value;
      if (!found.problem) showField(row, found.fields.find((field) => field.name === name));
    }
    showVerdict(target.value ? found : { notes: [] });
  }

  async function train() {
    const start = byId("start");
    const label = start.textContent;
    Object.assign(start, { disabled: true, textContent: "Uploading…" });
    try {
      location.href = `console/jobs/${(await upload("train")).job_id}`;
    } finally {
      Object.assign(start, { disabled: false, textContent: label });
    }
  }

  form.onchange = reporting(byId("alert"), preview);
  form.onsubmit = reporting(byId("alert"), train);
}

function columnRow(name, rows) {
  const row = copyOf("column");
  row.cells[0].textContent = name;
  row.cells[2].textContent = rows.map((first) => String(first[name] ?? "").slice(0, 24)).join(", ");
  row.querySelector("select").ariaLabel = `Type of ${name}`;
  row.querySelector("input").ariaLabel = `Accept unseen values of ${name}`;
  return row;
}

function showField(row, field) {
  const [type, open] = row.querySelectorAll("select, input");
  if (!type.value) type.options[0].text = `auto: ${field?.kind ?? "ignored"}`;
  open.disabled = !field?.size && !field?.open; // Only a field with a vocabulary can be open.
}

function showVerdict({ problem, task, positive, notes }) {
  const tasks = {
    binary: `Classification: the model will give the probability of “${positive}”.`,
    regression: "Regression: the model will predict a number.",
  };
  say(byId("verdict"), problem ?? tasks[task]);
  byId("verdict").className = problem ? "problem" : "fine";
  const item = (textContent) => Object.assign(document.createElement("li"), { textContent });
  byId("notes").replaceChildren(...notes.map(item));
  byId("notes").hidden = !notes.length;
}
