// Puts each style sheet on the page, once. An export's sanitiser would print a <style> in the HTML as text.
(sheets) => {
  for (const [name, css] of Object.entries(sheets)) {
    const id = `tfnb-${name}-css`;
    const style = document.getElementById(id) ?? document.head.appendChild(document.createElement("style"));
    if (style.textContent !== css) Object.assign(style, { id, textContent: css });
  }
}
