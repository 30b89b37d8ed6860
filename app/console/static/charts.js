// Draws the figures that charts.py describes. Plotly is large, so it loads only when one is shown.

const AXIS = { automargin: true, fixedrange: true, zeroline: false, gridcolor: "#e9ecf1" };
const LAYOUT = {
  margin: { t: 6, r: 10, b: 10, l: 10, pad: 4 },
  font: { family: "system-ui, sans-serif", size: 11, color: "#3b4455" },
  showlegend: false,
};
const CONFIG = { displayModeBar: false, responsive: true };
let loading;

function loadPlotly() {
  loading ??= new Promise((onload, onerror) => {
    const script = document.createElement("script");
    document.head.append(Object.assign(script, { src: "console/plotly.js", onload, onerror }));
  });
  return loading;
}

export async function drawCharts(elements) {
  const figures = [...elements].map((element) => [element, JSON.parse(element.dataset.figure)]);
  for (const [element, { layout }] of figures) element.style.height = `${layout.height}px`;
  for (const [element, { data, layout }] of figures) {
    await loadPlotly();
    const axes = { xaxis: { ...AXIS, ...layout.xaxis }, yaxis: { ...AXIS, ...layout.yaxis } };
    await Plotly.newPlot(element, data, { ...LAYOUT, ...layout, ...axes }, CONFIG);
  }
}
