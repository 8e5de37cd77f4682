<!-- What changed on a link since an earlier time. -->
<script lang="ts">
  import { answer, api, type Api } from "../lib/api";
  import { Asked } from "../lib/asked.svelte";
  import { place } from "../lib/place.svelte";
  import { IN_SAMPLES } from "../lib/ranges";
  import { asQuery, DAY, iso, spanOf, spanText, type Span } from "../lib/time";
  import { arrow, capital, command, rate } from "../lib/words";
  import Answer from "../parts/Answer.svelte";
  import Badge from "../parts/Badge.svelte";
  import Table from "../parts/Table.svelte";
  import Name from "../usage/Name.svelte";
  import { GROUPINGS } from "../usage/rows";

  const { link, span, grouping }: { link: string; span: Span; grouping?: string } = $props();
  const ROWS = 10;
  const WEEK = 7 * DAY;

  const by = $derived(GROUPINGS.find((known) => known === grouping) ?? "user");
  const { start, end } = $derived(span);
  /** Each with how far back it is. The server knows the day before, which is not always 24 hours. */
  const choices = $derived(
    [
      { key: "day", label: "the day before", back: undefined, fits: end - start <= IN_SAMPLES },
      { key: "week", label: "a week before", back: WEEK, fits: end - start <= WEEK },
      { key: "before", label: "just before", back: end - start, fits: true },
    ].filter(({ fits }) => fits),
  );
  const chosen = $derived(choices.find(({ key }) => key === place.query.against) ?? choices[0]);
  const back = $derived(chosen?.back);

  const asked = new Asked((signal) => {
    const against = back === undefined ? {} : { against_start: iso(start - back), against_end: iso(end - back) };
    const query = { link, ...asQuery({ start, end }), ...against, by, rows: ROWS, zone: place.zone, words: place.zone };
    return answer(api.GET("/api/v1/diff", { params: { query }, signal }));
  });

  const change = (bps: number): string => `${bps > 0 ? "+" : ""}${rate(bps)}`;
  const totals = ({ before, after }: Api["DiffDirection"]) =>
    [
      ["Unclaimed", before.unclaimed_bps, after.unclaimed_bps],
      ["Measured", before.measured_bps, after.measured_bps],
    ] as const;
</script>

<section class="card" aria-label="What changed">
  <div class="row spread">
    <h2>What changed</h2>
    <div class="row" role="group" aria-label="Compare with">
      <span class="faint">Compare with</span>
      {#each choices as { key, label } (key)}
        <a class="button" href={place.with({ against: key })} aria-current={key === chosen?.key}>{label}</a>
      {/each}
    </div>
  </div>
  <Answer {asked} what="what changed">
    {#snippet children(got)}
      {const routes = $derived([
        ...got.directions.flatMap(({ way, routes }) => routes.map((line) => arrow(`${way}: ${line}`))),
        ...got.changes.map(({ at, what }) => `${place.stamp(at)}: ${what}`),
      ])}
      {#each got.words?.opening ?? [] as line, at (at)}<p>{arrow(line)}</p>{/each}
      <p class="faint">Before: {place.during(spanOf(got.before))}. After: {place.during(spanOf(got.after))}.</p>
      {#each got.directions.filter(({ unknown }) => !unknown) as way (way.from)}
        <h3>{arrow(way.way)}</h3>
        <Table label="Changes {arrow(way.way)}" headings={[capital(got.by), ">Before", ">After", ">Change"]}>
          {#each way.rows as row, at (at)}
            <tr>
              <td>
                <Name
                  {row}
                  by={got.by}
                  then={{ range: spanText(spanOf(row.change === "left" ? got.before : got.after)) }}
                />
                {#if row.change !== "rest"}<Badge state={row.change} />{/if}
              </td>
              <td class="number">{rate(row.before_bps)}</td>
              <td class="number">{rate(row.after_bps)}</td>
              <td class="number" data-change={row.change_bps}>{change(row.change_bps)}</td>
            </tr>
          {/each}
          {#snippet foot()}
            {#each totals(way) as [label, before, after] (label)}
              <tr>
                <th scope="row">{label}</th>
                <td class="number">{rate(before)}</td>
                <td class="number">{rate(after)}</td>
                <td class="number">{before == null || after == null ? "" : change(after - before)}</td>
              </tr>
            {/each}
          {/snippet}
        </Table>
        {#each way.doubts as line, at (at)}<p class="faint">{line}</p>{/each}
      {/each}
      <h3>Routes and configuration</h3>
      {#each routes as line, at (at)}<p>{line}</p>{:else}<p>{got.words?.next[0]}</p>{/each}
      <p>
        <code>
          {command("diff", link, ...[got.before, got.after].map((one) => spanText(spanOf(one))), `--by=${got.by}`)}
        </code>
      </p>
    {/snippet}
  </Answer>
</section>

<style>
  code {
    overflow-wrap: anywhere;
  }
</style>
