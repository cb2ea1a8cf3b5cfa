// Labels, column names and file names are other people's text, so they only ever become text nodes.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** The page's policy allows no `style` attribute, so CSS variables are set one by one. */
export function styled(made, variables) {
  for (const [name, value] of Object.entries(variables)) made.style.setProperty(`--${name}`, value);
  return made;
}

export const text = (className, ...children) => element("p", { className }, ...children);
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const number = (value) => String(Math.abs(value) >= 1e4 ? Math.round(value) : +value.toPrecision(4));
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
