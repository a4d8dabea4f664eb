// Shows /openapi.json as a reference to read.

const root = rootOf("/docs");
byId("chat").href = `${root}/`;
byId("source").href = `${root}/openapi.json`;

const nameOf = (schema) => schema.$ref.split("/").at(-1);

/** A schema's type in a few words, as texts and links. */
function typeOf(schema) {
  const either = (types) => types.flatMap((each, i) => (i ? [" or ", ...each] : each));
  if (schema.$ref) return [make("a", { href: `#${nameOf(schema)}` }, nameOf(schema))];
  if (schema.anyOf) return either(schema.anyOf.filter((each) => each.type !== "null").map(typeOf));
  if (schema.enum) return either(schema.enum.filter((each) => each !== null).map((each) => [JSON.stringify(each)]));
  const spell = (type) => (type === "array" && schema.items ? ["list of ", ...typeOf(schema.items)] : [type]);
  return either([schema.type ?? "any"].flat().filter((type) => type !== "null").map(spell));
}

/** A schema with all that it refers to or is made of. */
function partsOf(schema, schemas) {
  if (schema.$ref) return partsOf(schemas[nameOf(schema)], schemas);
  return [schema, ...(schema.allOf ?? []).flatMap((each) => partsOf(each, schemas))];
}

function fieldsOf(schema, schemas) {
  const parts = partsOf(schema, schemas);
  const required = parts.flatMap((each) => each.required ?? []);
  const fields = parts.flatMap((each) => Object.entries(each.properties ?? {}));
  if (!fields.length) return [make("p", {}, ...typeOf(parts[0]))];
  return fields.map(([name, field]) => {
    const mark = required.includes(name) && make("span.muted", {}, " required");
    const type = make("span.muted", {}, ...typeOf(field));
    const meaning = make("span", {}, field.description);
    return make("div.field", {}, make("span", {}, make("code", {}, name), mark), type, meaning);
  });
}

function routeOf(path, method, operation, schemas) {
  const section = (title, content) => {
    const schema = content?.["application/json"]?.schema;
    const heading = make("h3", {}, `${title}: ${Object.keys(content ?? { empty: 0 }).join(" or ")}`);
    return [heading, ...(schema ? fieldsOf(schema, schemas) : [])];
  };
  const summary = make(
    "summary",
    {},
    make(`span.method.${method}`, {}, method.toUpperCase()),
    make("code", {}, path),
    make("span.muted", {}, operation.summary),
  );
  const body = make(
    "div",
    {},
    operation.security && make("p.muted", {}, "Needs Authorization: Bearer KEY, or x-api-key: KEY."),
    ...(operation.requestBody ? section("Request", operation.requestBody.content) : []),
    ...section("Reply", operation.responses[200].content),
  );
  return make("details", {}, summary, body);
}

function openLinkedType() {
  const type = byId(location.hash.slice(1));
  if (type) Object.assign(type, { open: true }).scrollIntoView();
}

async function showReference() {
  const { info, paths, components } = await (await fetch(`${root}/openapi.json`)).json();
  byId("about").textContent = `Version ${info.version}. ${info.description}`;
  for (const [path, operations] of Object.entries(paths)) {
    for (const [method, operation] of Object.entries(operations)) {
      byId("routes").append(routeOf(path, method, operation, components.schemas));
    }
  }
  for (const name of Object.keys(components.schemas).sort()) {
    const schema = components.schemas[name];
    const summary = make("summary", {}, make("code", {}, name), make("span.muted", {}, schema.description));
    const fields = make("div", {}, ...fieldsOf(schema, components.schemas));
    byId("types").append(make("details", { id: name }, summary, fields));
  }
  openLinkedType();
}

onhashchange = openLinkedType;
showReference().catch((error) => (byId("about").textContent = `openapi.json: ${error.message}`));
