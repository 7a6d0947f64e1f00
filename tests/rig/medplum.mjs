// A health record made of Medplum's parts. It parses, validates and keeps what it gets, and prints its ports.
import http from "node:http";
import net from "node:net";
import { once } from "node:events";
import { buffer } from "node:stream/consumers";
import * as core from "@medplum/core";
import { readJson } from "@medplum/definitions";
import { FhirRouter, MemoryRepository, makeSimpleRequest } from "@medplum/fhir-router";
import { Hl7Connection } from "@medplum/hl7";

core.indexStructureDefinitionBundle(readJson("fhir/r4/profiles-types.json"));
core.indexStructureDefinitionBundle(readJson("fhir/r4/profiles-resources.json"));
core.indexSearchParameterBundle(readJson("fhir/r4/search-parameters.json"));

const router = new FhirRouter();
let repo, messages, mode;
const reset = () => ([repo, messages, mode] = [new MemoryRepository(), [], "up"]);
reset();

const mllp = net.createServer((socket) => {
  const connection = new Hl7Connection(socket);
  connection.addEventListener("error", () => {});
  connection.addEventListener("message", ({ message }) => {
    if (mode === "busy") return connection.send(message.buildAck({ ackCode: "AR" }));
    messages.push(message.toString());
    if (mode === "mute") socket.destroy();
    else connection.send(message.buildAck());
  });
});

async function fhir(method, path, body) {
  if (mode === "busy") return [503, {}];
  if (body) [body, ...body.entry.map((entry) => entry.resource)].forEach((one) => core.validateResource(one));
  const request = { ...makeSimpleRequest(method, path, body), config: { transactions: true } };
  const [outcome, resource] = await router.handleRequest(request, repo);
  return [core.getStatus(outcome), resource ?? outcome];
}

const web = http.createServer(async (request, response) => {
  const text = (await buffer(request)).toString();
  const [, part, rest] = request.url.match(/^\/(\w+)\/?(.*)/);
  let [status, answer] = [200, messages];
  try {
    if (part === "fhir") [status, answer] = await fhir(request.method, `/${rest}`, text && JSON.parse(text));
    else if (part === "mode") mode = rest;
    else if (part === "reset") reset();
    else if (part === "patient") answer = await repo.createResource(JSON.parse(text));
  } catch (error) {
    [status, answer] = [400, core.normalizeOperationOutcome(error)];
  }
  if (part === "fhir" && text && mode === "mute") return request.socket.destroy();
  response.writeHead(status, { "Content-Type": "application/fhir+json" }).end(JSON.stringify(answer));
});

await Promise.all([mllp, web].map((server) => once(server.listen(0, "127.0.0.1"), "listening")));
console.log(mllp.address().port, web.address().port);
process.stdin.on("end", () => process.exit()).resume();
