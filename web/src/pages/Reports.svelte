<script lang="ts">
  import { answer, api } from "../lib/api";
  import { Asked } from "../lib/asked.svelte";
  import { place } from "../lib/place.svelte";
  import { BY_MONTH } from "../lib/ranges";
  import { command, type Sheet } from "../lib/words";
  import Answer from "../parts/Answer.svelte";
  import Pager, { pageOf } from "../parts/Pager.svelte";
  import Table from "../parts/Table.svelte";
  import Title from "../parts/Title.svelte";

  place.offer(() => BY_MONTH);
  const asked = new Asked(
    (signal) => answer(api.GET("/api/v1/reports", { signal })),
    () => true,
  );
  const latest = $derived(asked.value?.reports[0]);
  const sheet = (): Sheet => [
    ["date", "revision", "made_at", "summary"],
    ...(asked.value?.reports ?? []).map(({ date, revision, made_at, summary }) => [date, revision, made_at, summary]),
  ];
</script>

<Title title="Reports" command={latest && command("report", latest.date, `--revision=${latest.revision}`)} {sheet} />
<p class="row">
  <a class="button" href={place.to("reports", "today")}>Today so far</a>
  <a class="button" href={place.to("reports", "range", { range: place.range ?? "7d" })}>
    {place.range ? "The chosen range" : "The last 7 days"}
  </a>
  <span class="faint">For any other, choose a range above.</span>
</p>
<section class="card">
  <Answer {asked} what="the reports">
    {#snippet children({ zone, reports })}
      <h2>Nightly, for days in {zone}</h2>
      {#if reports.length}
        <Table label="Reports" headings={["Day", "Summary", "Revisions", "Made"]}>
          {#each pageOf(reports) as { date, summary, revision, made_at } (date)}
            <tr>
              <td class="whole"><a href={place.to("reports", date)}>{date}</a></td>
              <td>{summary}</td>
              <td>
                <div class="row">
                  {#each { length: revision }, at (at)}
                    <a
                      href={place.to("reports", date, { revision: String(at + 1) })}
                      aria-label="Revision {at + 1} of {date}"
                    >
                      no. {at + 1}
                    </a>
                  {/each}
                </div>
              </td>
              <td class="whole">{place.stamp(made_at).slice(0, 16)}</td>
            </tr>
          {/each}
        </Table>
        <Pager total={reports.length} />
      {:else}
        <p>
          There is none yet. The first is made the morning after the first data, at the hour under <code>
            [report]
          </code>.
        </p>
      {/if}
    {/snippet}
  </Answer>
</section>
