import { element } from "./element.js";

const row = (name, schema, text) => {
  const kinds = (schema.anyOf ?? [schema]).filter((each) => each.type !== "null");
  const types = kinds.map((each) => each.enum?.filter(Boolean).join(", ") ?? each.type).join(" or ");
  const cells = [element("code", {}, name), types, text];
  return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
};

const { paths } = await (await fetch("openapi.json")).json();
for (const [path, methods] of Object.entries(paths)) {
  for (const [method, operation] of Object.entries(methods)) {
    const body = operation.requestBody?.content["application/json"].schema.properties ?? {};
    const rows = [
      ...(operation.parameters ?? []).map((each) => row(each.name, each.schema, `In the ${each.in}.`)),
      ...Object.entries(body).map(([name, schema]) => row(name, schema, schema.description)),
    ];
    const parts = [element("h2", {}, `${method.toUpperCase()} ${path}`), element("p", {}, operation.description)];
    document.querySelector("main").append(element("section", { className: "card" }, ...parts, element("table", {}, ...rows)));
  }
}
