import { element } from "./element.js";

const row = (name, schema, text) => {
  const kind = schema.anyOf?.[0] ?? schema;
  const cells = [element("code", {}, name), kind.enum?.join(", ") ?? kind.type, text];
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
