// Which ranges a page can show.

import { DAY, lengthOf, type Span } from "./time";

export interface Ranges {
  /** In seconds. Of a longer range the page shows the end, and says so. */
  longest: number;
  /** Those that the picker has buttons for, as far as they are no longer. */
  lengths: string[];
  /** Whether the picker also lists the calendar months. */
  months: boolean;
}

/** Nothing older is kept. */
export const KEPT = 400 * DAY;
/** The most that is worked out from samples: a day, even the one on which the clocks go back. */
export const IN_SAMPLES = 25 * 3600;

export const upTo = (longest: number): Ranges => ({
  longest,
  lengths: ["5m", "15m", "1h", "6h", "24h", "7d", "30d"],
  months: false,
});

/** For the pages that sum up long times. */
export const BY_MONTH: Ranges = { longest: KEPT, lengths: ["1h", "24h", "7d", "30d", "90d", "365d"], months: true };

export const offered = ({ lengths, longest }: Ranges): string[] =>
  lengths.filter((length) => (lengthOf(length) ?? 0) <= longest);

/** The last `longest` seconds of a span. */
export const lastOf = ({ start, end }: Span, longest: number): Span => ({ start: Math.max(start, end - longest), end });
