// @ts-check
// As grpc_peer.py, with Node's library. The argument is the node_modules folder that has it.

const { readFileSync } = require("node:fs");
const { dirname, join } = require("node:path");
const { createInterface } = require("node:readline");

const grpc = require(join(process.argv[1], "@grpc/grpc-js"));
const xds = require(join(process.argv[1], "@grpc/grpc-js-xds"));
xds.register();

/** @typedef {{target: string, path: string, metadata: Record<string, string>, count: number}} Call */

/** @type {Map<string, any>} */
const clients = new Map();

/** @param {Buffer} bytes */
const asIs = (bytes) => bytes;

/**
 * A target without xDS gets the certificate beside the bootstrap file, and may be any server of the same root.
 * @param {string} target
 */
function connect(target) {
  if (target.startsWith("xds:")) {
    return new grpc.Client(target, new xds.XdsChannelCredentials(grpc.credentials.createInsecure()));
  }
  const folder = dirname(process.env.GRPC_XDS_BOOTSTRAP ?? "");
  const files = ["ca.crt", "tls.key", "tls.crt"].map((name) => readFileSync(join(folder, name)));
  const credentials = grpc.credentials.createSsl(...files, { checkServerIdentity: () => undefined });
  return new grpc.Client(target, credentials, { "grpc.ssl_target_name_override": "server" });
}

/**
 * The server's answer, or the call's status and why.
 * @param {Call} command
 * @returns {Promise<string>}
 */
function once({ target, path, metadata }) {
  const client = clients.get(target) ?? connect(target);
  clients.set(target, client);
  const headers = new grpc.Metadata();
  for (const [name, value] of Object.entries(metadata)) headers.set(name, value);
  return new Promise((resolve) => {
    /** @type {(error: {code: number, details: string} | null, answer: Buffer) => void} */
    const done = (error, answer) => resolve(error ? `${grpc.status[error.code]}: ${error.details}` : String(answer));
    client.makeUnaryRequest(path, asIs, asIs, Buffer.alloc(0), headers, { deadline: Date.now() + 60_000 }, done);
  });
}

/** @param {Call} command */
async function call(command) {
  /** @type {Record<string, number>} */
  const tally = {};
  for (let made = 0; made < command.count; made++) {
    const outcome = await once(command);
    tally[outcome] = (tally[outcome] ?? 0) + 1;
  }
  return tally;
}

/**
 * @param {{name: string, address: string}} command
 * @returns {Promise<null>}
 */
function serve({ name, address }) {
  const server = new xds.XdsServer();
  /** @type {(call: unknown, reply: (error: null, answer: Buffer) => void) => void} */
  const answer = (_call, reply) => reply(null, Buffer.from(name));
  for (const method of ["Get", "Purge"]) server.register(`/shop.Cart/${method}`, answer, asIs, asIs, "unary");
  const credentials = new xds.XdsServerCredentials(grpc.ServerCredentials.createInsecure());
  return new Promise((resolve, reject) => {
    server.bindAsync(address, credentials, (/** @type {Error?} */ error) => (error ? reject(error) : resolve(null)));
  });
}

async function main() {
  for await (const line of createInterface({ input: process.stdin })) {
    const command = JSON.parse(line);
    console.log(JSON.stringify(await (command.do === "call" ? call(command) : serve(command))));
  }
  process.exit(0);
}

main();
