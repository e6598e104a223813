"use strict";

// The buttons are listed, not filtered, so that no release of Plotly can add one that uploads a chart.
const config = {
  responsive: true,
  displaylogo: false,
  showTips: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
  toImageButtonOptions: { filename: "optsolve", scale: 2 },
};

async function drawAll() {
  for (const figure of document.querySelectorAll("figure")) {
    const { data, layout } = JSON.parse(figure.querySelector("script").textContent);
    // On a touch screen, a drag should scroll the page.
    if (matchMedia("(pointer: coarse)").matches) layout.dragmode = false;
    // With no height of its own, a chart follows its box.
    delete layout.height;
    await Plotly.newPlot(figure.querySelector(".chart"), data, layout, config);
    // Let the browser show each chart before the next is drawn.
    await new Promise((resolve) => setTimeout(resolve));
  }
  document.body.classList.add("drawn");
}

drawAll();
