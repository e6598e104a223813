"use strict";

// The buttons are listed, not filtered, so that no release of Plotly can add one that uploads a chart.
const config = {
  responsive: true,
  displaylogo: false,
  showTips: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
  toImageButtonOptions: { filename: "optsolve", scale: 2 },
};

// In a narrow window the legend wraps. The chart grows by as much, or a short one would be squeezed flat.
async function makeRoomForLegend(chart) {
  const legend = chart.querySelector(".legend .bg");
  const needed = legend ? Math.ceil(legend.getAttribute("height")) + 3 : chart.layout.margin.t;
  const missing = needed - chart.layout.margin.t;
  if (missing < 8) return;
  chart.style.height = `${chart.offsetHeight + missing}px`;
  await Plotly.relayout(chart, { "margin.t": needed, autosize: true });
}

async function drawAll() {
  for (const figure of document.querySelectorAll("figure")) {
    const { data, layout } = JSON.parse(figure.querySelector("script").textContent);
    // On a touch screen, a drag should scroll the page.
    if (matchMedia("(pointer: coarse)").matches) layout.dragmode = false;
    // With no height of its own, a chart follows its box.
    delete layout.height;
    const chart = figure.querySelector(".chart");
    await Plotly.newPlot(chart, data, layout, config);
    chart.on("plotly_afterplot", () => makeRoomForLegend(chart));
    await makeRoomForLegend(chart);
    // Let the browser show each chart before the next is drawn.
    await new Promise((resolve) => setTimeout(resolve));
  }
  document.body.classList.add("drawn");
}

drawAll();
