/** Names for the types that are generated from the OpenAPI document. */

import type { components, operations, routes } from "./openapi.js";

/** Every schema of the API by its name, such as `Schemas["RunStatus"]`. */
export type Schemas = components["schemas"];

/** The name of a request that takes and gives JSON. */
export type Operation = keyof typeof routes;

type OrNothing<T> = [NonNullable<T>] extends [never] ? unknown : NonNullable<T>;
type JsonOf<T> = T extends { content: { "application/json": infer Json } } ? Json : never;

/** A request's fields, wherever they travel: in its path, its query or its body. */
export type Fields<Name extends keyof operations> = OrNothing<operations[Name]["parameters"]["path"]> &
  OrNothing<operations[Name]["parameters"]["query"]> &
  OrNothing<JsonOf<operations[Name]["requestBody"]>>;

/** What a request gives back. */
export type Reply<Name extends Operation> = JsonOf<operations[Name]["responses"][200]>;

/** What every request may be given. */
export interface Abortable {
  signal?: AbortSignal | undefined;
}
