// The span to give a command, so that it has the figures that a page shows.
//
// It is the span that the page asked for. The one that the answer states will not do: a link's ends have moved back to
// a counter sample, and asked for again they would move back to the sample before.

import type { Api } from "./api";
import { iso, seconds, spanText, type Span } from "./time";

/** For this long, reports can be on their way or not yet summed up. */
const LATELY = 180;

/** An answer with the span that it was asked for. */
export const about = async <T>(asked: Span, answer: Promise<T>): Promise<T & { asked: Span }> => ({
  ...(await answer),
  asked,
});

/** Without the samples that have come in since an answer that was measured up to `end`. */
function knownUntil(asked: number, end: string): number {
  const last = Math.floor(seconds(end)) + 1;
  return last < asked && last > asked - LATELY ? last : asked;
}

/** For a link's books. */
export const booksSpan = ({ asked, end }: { asked: Span; end: string }): string =>
  spanText({ start: asked.start, end: knownUntil(asked.end, end) });

/** For a list of links, whose span the server may have chosen, and then not in whole seconds. */
export function listSpan({ asked, end }: { asked: Api["Span"]; end: string }): string {
  const until = knownUntil(seconds(asked.end), end);
  return `${asked.start}..${until < seconds(asked.end) ? iso(until).replace(".000", "") : asked.end}`;
}
