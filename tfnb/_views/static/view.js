// Replaces the plain HTML and the picture, which are the outputs before this script, with the whole view.

const all = (root, selector) => [...root.querySelectorAll(selector)];
const escaped = (text) => text.replace(/[&<"]/g, (letter) => `&#${letter.charCodeAt(0)};`);

async function unpack(bytes) {
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

// Front ends wrap outputs in different ways, and may run a script before they put it on the page.
function outputBefore(script) {
  return new Promise((resolve) => {
    const observer = new ResizeObserver(() => {
      let node = script;
      while (node && !node.matches(".jp-OutputArea") && !node.previousElementSibling?.querySelector(".tfnb")) node = node.parentElement;
      if (!node || node.matches(".jp-OutputArea")) return;
      observer.disconnect();
      resolve(node.previousElementSibling);
    });
    observer.observe(script);
  });
}

// An "and 15 more" button gives way to the hidden elements that follow it, or that follow its row.
function showMore(button) {
  const place = button.closest(".tfnb-more");
  let next = place.nextElementSibling;
  const first = next;
  for (; next?.hidden; next = next.nextElementSibling) next.hidden = false;
  if (first.tabIndex < 0) first.tabIndex = -1;
  first.focus({ preventScroll: true });
  place.remove();
}

async function enhance(content, draw) {
  const script = typeof element === "undefined" ? document.currentScript.parentElement : (element[0] ?? element);
  const { html, hasPicture, data } = await unpack(Uint8Array.from(atob(content), (letter) => letter.charCodeAt(0)));
  const output = await outputBefore(script);
  const root = output.querySelector(".tfnb");
  root.innerHTML = html;
  if (hasPicture && output.previousElementSibling?.querySelector("img")) {
    output.previousElementSibling.style.display = "none";
  }
  root.onclick = ({ target }) => target.matches(".tfnb-more button") && showMore(target);
  draw?.(root.firstElementChild, data);
}
