// Return descriptions of the text in the current page that is too small, cut off, or overlapping other text.
() => {
  const MIN_FONT_SIZE = 9;
  const MAX_DEFECTS = 12;
  const isPrint = matchMedia("print").matches;
  const defects = [];

  function* iterateVisibleTextNodes() {
    const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
      const node = walker.currentNode;
      const element = node.parentElement;
      if (node.data.trim() && !element.closest("script, style") && element.checkVisibility()) yield node;
    }
  }

  function getRenderedFontSize(element) {
    const svg = element.closest("svg");
    const scale = svg ? svg.getBoundingClientRect().width / svg.viewBox.baseVal.width : 1;
    return parseFloat(getComputedStyle(element).fontSize) * scale;
  }

  // Return the rectangle of each line of text. On a screen, only the part that is scrolled into view counts.
  function getVisibleRects(node) {
    const range = document.createRange();
    range.selectNodeContents(node);
    const rects = [...range.getClientRects()];
    const scrollContainer = node.parentElement.closest(".scroll, .vizinho div");
    if (isPrint || !scrollContainer) return rects;
    const viewport = scrollContainer.getBoundingClientRect();
    return rects
      .map(rect => ({
        left: Math.max(rect.left, viewport.left),
        right: Math.min(rect.right, viewport.right),
        top: Math.max(rect.top, viewport.top),
        bottom: Math.min(rect.bottom, viewport.bottom),
      }))
      .filter(rect => rect.left < rect.right && rect.top < rect.bottom);
  }

  // Allow one pixel for rounding.
  function isOutside(rect, bounds) {
    return (
      rect.left < bounds.left - 1 ||
      rect.right > bounds.right + 1 ||
      rect.top < bounds.top - 1 ||
      rect.bottom > bounds.bottom + 1
    );
  }

  // Remove the blank space that a line's rectangle has around its glyphs.
  function shrinkToGlyphs({ left, right, top, bottom }, fontSize) {
    const leading = 0.2 * Math.min(bottom - top, right - left, 1.2 * fontSize);
    return { left: left + 0.5, right: right - 0.5, top: top + leading, bottom: bottom - leading };
  }

  const root = document.documentElement;
  if (root.scrollWidth > root.clientWidth) defects.push("the page is wider than its window");

  const boxes = [];
  for (const node of iterateVisibleTextNodes()) {
    const element = node.parentElement;
    const text = node.data.trim();
    const fontSize = getRenderedFontSize(element);
    if (fontSize < MIN_FONT_SIZE) defects.push(`${fontSize.toFixed(1)} px: ${text}`);
    const container = element.closest("svg") ?? element.closest("section, .cards div, main");
    for (const rect of getVisibleRects(node)) {
      if (isOutside(rect, container.getBoundingClientRect())) defects.push(`cut off: ${text}`);
      boxes.push({ ...shrinkToGlyphs(rect, fontSize), text, node });
    }
  }

  // Sweep from top to bottom, comparing each box with those that start before it ends.
  boxes.sort((first, second) => first.top - second.top);
  boxes.forEach((box, index) => {
    for (let next = index + 1; next < boxes.length && boxes[next].top < box.bottom; next++) {
      const other = boxes[next];
      if (box.node !== other.node && box.left < other.right && other.left < box.right) {
        defects.push(`overlap: ${box.text} / ${other.text}`);
      }
    }
  });
  return [...new Set(defects)].slice(0, MAX_DEFECTS);
};
