// Runs a WASI program with this process's standard streams.
import { readFileSync } from "node:fs";
import { WASI } from "node:wasi";

const wasi = new WASI({ version: "preview1" });
const { instance } = await WebAssembly.instantiate(
  readFileSync(process.argv[2]),
  wasi.getImportObject(),
);
process.exitCode = wasi.start(instance);
