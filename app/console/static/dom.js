// Data reaches the page only through `textContent` and attributes, never as HTML.

export const byId = (id) => document.getElementById(id);

export const copyOf = (template) => byId(template).content.firstElementChild.cloneNode(true);

/** Show the text in the element, or hide the element if there is none. */
export function say(element, text) {
  element.textContent = text ?? "";
  element.hidden = !text;
}

/** An event handler that shows its failure in `place`. */
export function reporting(place, action) {
  return async (event) => {
    if (event?.type === "submit") event.preventDefault();
    say(place, "");
    try {
      await action(event);
    } catch (error) {
      say(place, error.message);
      place.scrollIntoView({ block: "nearest" });
    }
  };
}
