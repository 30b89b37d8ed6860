// The prediction form: /predict and /explain for one row, and the same request for curl.

import { post } from "./api.js";
import { byId, copyOf, reporting } from "./dom.js";

const LEVEL = 0.9;
const MOST_BARS = 12;
const DECIMAL = /^\s*-?\d+(\.\d+)?\s*$/;
const digits = new Intl.NumberFormat("en", {
  maximumSignificantDigits: 4,
  maximumFractionDigits: 0,
  roundingPriority: "morePrecision",
});
const shellQuoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function startPredictionForm(form) {
  form.onsubmit = reporting(byId("refusal"), async () => {
    const { model, version, intervals, needsKey } = form.dataset;
    const row = { model, version: Number(version), features: features(form) };
    const asked = intervals === undefined ? row : { ...row, interval: LEVEL };
    try {
      const answer = await post("predict", asked);
      if (byId("explanation")) showExplanation(await post("explain", row));
      byId("curl").textContent = curlLine(asked, needsKey !== undefined);
      showAnswer(answer);
    } catch (error) {
      byId("answer").hidden = true;
      throw error;
    }
  });
}

function features(form) {
  if (byId("features")) return JSON.parse(byId("features").value);
  const cell = ({ value, dataset }) =>
    dataset.cell === "number" && DECIMAL.test(value) ? Number(value) : value || null;
  const inputs = [...form.querySelectorAll("[data-field]")];
  return Object.fromEntries(inputs.map((input) => [input.dataset.field, cell(input)]));
}

function curlLine(body, needsKey) {
  const url = shellQuoted(new URL("predict", document.baseURI).href);
  const key = needsKey ? ` -H "Authorization: Bearer $FM_API_KEY"` : "";
  return `curl ${url}${key} -H 'Content-Type: application/json' -d ${shellQuoted(JSON.stringify(body))}`;
}

function showAnswer({ prediction, interval, unknown }) {
  byId("prediction").textContent = digits.format(prediction);
  const remarks = [
    interval && `${LEVEL * 100}% interval: ${interval.map(digits.format).join(" to ")}.`,
    unknown && `Scored as unseen: ${[...new Set(unknown.map((cell) => cell.field))].join(", ")}.`,
  ];
  byId("remarks").textContent = remarks.filter(Boolean).join(" ");
  byId("answer").hidden = false;
  byId("prediction").scrollIntoView({ block: "nearest" });
}

function showExplanation({ baseline, score, contributions, pairs }) {
  byId("baseline").textContent = digits.format(baseline);
  byId("score").textContent = digits.format(score);
  showEffects(byId("contributions"), Object.entries(contributions));
  showEffects(
    byId("pairs"),
    pairs.map((pair) => [pair.fields.join(" × "), pair.contribution]),
  );
  byId("strongest").hidden = !pairs.length;
}

/** Signed bars round a centre line, the largest first. */
function showEffects(table, effects) {
  effects.sort(([, a], [, b]) => Math.abs(b) - Math.abs(a));
  if (effects.length > MOST_BARS) {
    const rest = effects.splice(MOST_BARS - 1);
    effects.push([`${rest.length} others`, rest.reduce((sum, [, size]) => sum + size, 0)]);
  }
  const largest = Math.max(...effects.map(([, size]) => Math.abs(size))) || 1;
  const rows = effects.map(([name, size]) => {
    const row = copyOf("effect");
    const bar = row.querySelector("div");
    row.cells[0].textContent = name;
    bar.className = size < 0 ? "down" : "up";
    bar.style.width = `${(50 * Math.abs(size)) / largest}%`;
    row.cells[2].textContent = (size > 0 ? "+" : "") + digits.format(size);
    return row;
  });
  table.tBodies[0].replaceChildren(...rows);
}
