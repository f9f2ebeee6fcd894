// A field for each property of a JSON Schema. The fields only write JSON: the mesh checks it.

import { unrounded } from "../common/api.js";
import { h } from "../common/dom.js";
import { words } from "../common/format.js";
import { field, select } from "../common/widgets.js";

const MOST_FIELDS = 40;

const isObject = (value) => value?.constructor === Object;

const textOr = (value, fallback) => (typeof value === "string" ? value : fallback);

/** Text as the JSON that it holds, or else as a string, which the mesh will refuse by its name. */
function parsed(text) {
  try {
    return JSON.parse(text, unrounded);
  } catch {
    return text;
  }
}

/** A property as its `$ref` describes it, and without the null that only makes it optional. */
function resolved(property, root) {
  const options = [property?.anyOf, property?.oneOf, property?.allOf].find(Array.isArray)?.filter((one) => one?.type !== "null");
  const own = { ...(options?.length === 1 && options[0]), ...property };
  const target = textOr(own.$ref, "").split("/").slice(1).reduce((part, name) => part?.[name], own.$ref && root);
  const whole = { ...target, ...own };
  return { ...whole, type: String([whole.type].flat().filter((type) => type !== "null")) };
}

/** A `control`, and whether it holds plain text in place of JSON. */
function controlFor(property) {
  const choices = property.type === "boolean" ? [true, false] : property.enum;
  const usual = property.default == null ? null : textOr(property.default, JSON.stringify(property.default));
  if (Array.isArray(choices)) {
    const option = (value) => [JSON.stringify(value), textOr(value, JSON.stringify(value))];
    return { control: select([["", usual ? `${usual} (default)` : "Not set"], ...choices.map(option)], "") };
  }
  if (property.type === "string") return { control: h("textarea.words", { rows: 1, placeholder: usual }), isText: true };
  const example = { array: '["a", "b"]', object: '{"name": "value"}', integer: "A whole number", number: "A number" }[property.type];
  return { control: h("input", { autocomplete: "off", spellcheck: "false", placeholder: usual ?? textOr(example, "JSON") }) };
}

/**
 * Fields that edit the JSON text in `source.value`, or null if the schema names no properties.
 * Call `read()` when that text has changed.
 */
export function schemaFields(schema, source) {
  const names = Object.keys(isObject(schema?.properties) ? schema.properties : {}).slice(0, MOST_FIELDS);
  if (!names.length) return null;
  const payload = () => parsed(source.value.trim() || "{}");

  const fields = names.map((name) => {
    const property = resolved(schema.properties[name], schema);
    const { control, isText } = controlFor(property);
    control.addEventListener("input", () => {
      const typed = isText ? control.value : parsed(control.value);
      const text = JSON.stringify({ ...payload(), [name]: control.value ? typed : undefined }, null, 2);
      source.value = text === "{}" ? "" : text;
    });
    const isRequired = Array.isArray(schema.required) && schema.required.includes(name);
    const label = field(`${textOr(property.title, words(name))}${isRequired ? "" : " (optional)"}`, control);
    return { name, control, isText, element: h("div", null, label, h("p.quiet", null, textOr(property.description, ""))) };
  });

  function read() {
    const values = payload();
    for (const { name, control, isText } of fields) {
      control.disabled = !isObject(values); // an edit would otherwise replace what was typed there
      const value = isObject(values) && Object.hasOwn(values, name) ? values[name] : undefined;
      control.value = isText && typeof value === "string" ? value : (JSON.stringify(value) ?? "");
    }
  }

  read();
  return {
    element: h("div.schema", null, fields.map(({ element }) => element)),
    read,
    showsAll: () => isObject(payload()) && Object.keys(payload()).every((name) => names.includes(name)),
  };
}
