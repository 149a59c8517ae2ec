// The slider that switches the decision regions between values of k. Each frame is [k, imageUrl, labels].
const frames = JSON.parse(document.getElementById("frames").textContent);
const slider = document.getElementById("k-slider");
const sliderLabel = document.getElementById("k-label");
const initialLabelText = sliderLabel.textContent;

function createRegionLabel([x, y, text]) {
  const span = document.createElement("span");
  span.textContent = text;
  span.style.left = `${100 * x}%`;
  span.style.bottom = `${100 * y}%`;
  return span;
}

function showSelectedFrame() {
  const [k, imageUrl, labels] = frames[slider.value];
  sliderLabel.textContent = slider.value === slider.defaultValue ? initialLabelText : `k = ${k}`;
  slider.setAttribute("aria-valuetext", sliderLabel.textContent);
  document.getElementById("regions").src = imageUrl;
  document.getElementById("region-labels").replaceChildren(...labels.map(createRegionLabel));
}

slider.addEventListener("input", showSelectedFrame);
// The slider stays disabled in a viewer that does not run scripts.
slider.disabled = false;
