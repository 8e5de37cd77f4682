// The public API. `npm run types` makes schema.d.ts from the server's OpenAPI document.

import createClient from "openapi-fetch";
import type { components, paths } from "../../generated/schema";
import { plain } from "./words";

export type Api = components["schemas"];
export const api = createClient<paths>();

/** Every text of an answer with its hidden characters written out. Its `words` already are. */
function tidy(value: unknown): unknown {
  if (typeof value === "string") return plain(value);
  if (Array.isArray(value)) return typeof value[0] === "number" ? value : value.map(tidy);
  if (value === null || typeof value !== "object") return value;
  return Object.fromEntries(Object.entries(value).map(([key, own]) => [plain(key), key === "words" ? own : tidy(own)]));
}

export class Refusal extends Error {
  constructor(
    message: string,
    readonly status: number,
    readonly near: string[] = [],
  ) {
    super(message);
  }
}

/** The answer, or a refusal that says what to do. */
export async function answer<T>(call: Promise<{ data?: T; error?: Api["Problem"]; response: Response }>): Promise<T> {
  const { data, error, response } = await call.catch(() => {
    throw new Refusal("the server does not answer; check that reconcile serve is running and reachable", 0);
  });
  if (data === undefined) {
    const why = error?.error ?? `the server answered ${response.status}`;
    throw new Refusal(plain(why), response.status, error?.near?.map(plain));
  }
  return tidy(data) as T;
}

/** With null, signs out. Either way the page starts again. */
export async function signIn(token: string | null): Promise<void> {
  await answer(api.POST("/api/v1/login", { body: { token } }));
  location.reload();
}
