<script lang="ts">
  import { answer, api } from "../lib/api";
  import { Asked } from "../lib/asked.svelte";
  import { place } from "../lib/place.svelte";
  import { BY_MONTH } from "../lib/ranges";
  import { shell } from "../lib/shell.svelte";
  import { asQuery, spanOf, spanText } from "../lib/time";
  import { command, number, type Sheet } from "../lib/words";
  import Answer from "../parts/Answer.svelte";
  import Pager, { pageOf } from "../parts/Pager.svelte";
  import SilenceForm from "../parts/SilenceForm.svelte";
  import SilenceList from "../parts/SilenceList.svelte";
  import Table from "../parts/Table.svelte";
  import Title from "../parts/Title.svelte";

  place.offer(() => BY_MONTH);

  const silences = new Asked(
    (signal) => answer(api.GET("/api/v1/silences", { signal })),
    () => true,
  );
  // The audit log is read first, so that nothing in it is newer than the lists above it.
  const changes = new Asked(async (signal) => {
    const params = { query: asQuery(place.spanToNow("30d")) };
    const { entries } = await answer(api.GET("/api/v1/audit", { params, signal }));
    return { ...(await answer(api.GET("/api/v1/changes", { params, signal }))), entries };
  }, place.isLive);

  function lookAgain(): void {
    silences.refresh();
    changes.refresh();
  }

  const outcome = (status: number | null): string => (status === null ? "unknown" : status < 400 ? "done" : "refused");

  const cabling = new Asked(
    (signal) => answer(api.GET("/api/v1/status", { params: { query: { limit: 1 } }, signal })),
    () => true,
  );

  const span = $derived(changes.value && spanOf(changes.value));

  const COLUMNS = ["at", "until", "what", "by", "before", "after", "kind", "outcome", "detail"] as const;
  function sheet(): Sheet {
    const rows: Partial<Record<(typeof COLUMNS)[number], string | null>>[] = [
      ...(changes.value?.changes ?? []).map(({ at, what, before, after }) => ({
        kind: "configuration",
        at,
        what,
        before: before.join("; "),
        after: after.join("; "),
      })),
      ...(changes.value?.steps ?? []).map(({ at, finding, what }) => ({
        kind: "finding",
        at,
        what: `${finding} ${what}`,
      })),
      ...(silences.value?.silences ?? []).map(({ start, end, id, scope, reason, by }) => ({
        kind: "silence",
        at: start,
        until: end,
        what: `${id} ${scope}${reason ? `: ${reason}` : ""}`,
        by,
      })),
      ...(cabling.value?.disagreements ?? []).map(({ port, link, what }) => ({
        kind: "cabling",
        what: `${port}: ${what}`,
        detail: link,
      })),
      ...(changes.value?.entries ?? []).map((entry) => ({
        kind: "audit",
        at: entry.at,
        what: entry.action,
        by: entry.who,
        outcome: outcome(entry.outcome),
        detail: entry.detail,
      })),
    ];
    return [[...COLUMNS], ...rows.map((row) => COLUMNS.map((column) => row[column]))];
  }
</script>

<Title
  title="Changes"
  command={span && [
    command("silences"),
    Boolean(cabling.value?.disagreements.length) && command("status"),
    command("changes", spanText(span)),
    command("audit", spanText(span)),
  ]}
  {span}
  sheet={span && silences.value && sheet}
/>
<section class="card">
  <h2>Silences and accepted gaps</h2>
  {#if shell.mayChange}<SilenceForm changed={lookAgain} />{/if}
  <Answer asked={silences} what="the silences">
    {#snippet children(got)}
      <SilenceList silences={got.silences} shown={(all) => pageOf(all, "silences")} withEnded changed={lookAgain} />
      <Pager total={got.silences.length} key="silences" />
      {#if !got.silences.length}<p class="faint">
          There has been none in 30 days.{shell.mayChange ? " Add one before planned work." : ""}
        </p>{/if}
    {/snippet}
  </Answer>
</section>

<section class="card">
  <h2>LLDP against the configuration</h2>
  <Answer asked={cabling} what="the cabling">
    {#snippet children({ disagreements, discovered_links })}
      {#if disagreements.length}
        <Table label="Ports that are not as configured" headings={["Port", "Link", "Disagreement"]}>
          {#each pageOf(disagreements, "cabling") as { port, link, what }, row (row)}
            <tr>
              <td class="whole">{port}</td>
              <td><a href={place.to("links", link)}>{link}</a></td>
              <td>{what}</td>
            </tr>
          {/each}
        </Table>
        <Pager total={disagreements.length} key="cabling" />
      {:else}
        <p>No switch contradicts the configuration.</p>
      {/if}
      <p class="faint">Links that only LLDP tells of: {number(discovered_links)}.</p>
    {/snippet}
  </Answer>
</section>

<Answer asked={changes} what="the changes">
  {#snippet children(got)}
    <section class="card">
      <h2>The network's configuration</h2>
      <p class="faint">{place.during(spanOf(got))}</p>
      {#if got.changes.length}
        <Table label="Changes to the configuration" headings={["When", "What", "Before", "After"]}>
          {#each pageOf(got.changes) as { at, what, before, after }, row (row)}
            <tr>
              <td class="whole">{place.stamp(at)}</td>
              <td>{what}</td>
              {#each [before, after] as lines, side (side)}
                <td>
                  {#each lines as line (line)}<div><code>{line}</code></div>{/each}
                </td>
              {/each}
            </tr>
          {/each}
        </Table>
        <Pager total={got.changes.length} />
      {:else}
        <p>No site, switch, link, port or route changed in this range.</p>
      {/if}
    </section>
    <section class="card">
      <h2>What people did to findings</h2>
      <dl>
        {#each pageOf(got.steps, "steps") as { at, finding, what }, row (row)}
          <dt>{place.stamp(at)}</dt>
          <dd><a href={place.to("findings", finding)}>{finding}</a> {what}</dd>
        {/each}
      </dl>
      <Pager total={got.steps.length} key="steps" />
      {#if !got.steps.length}
        {const wasAsked = $derived(got.entries.some(({ action }) => /^finding\/(acknowledge|resolve)$/.test(action)))}
        <p>
          {wasAsked
            ? "The requests in the audit log below changed no finding: each was refused, or asked for what was already so."
            : "Nobody acknowledged or resolved one in this range."}
        </p>
      {/if}
    </section>
  {/snippet}
</Answer>

<section class="card">
  <h2>Who changed what</h2>
  <Answer asked={changes} what="the audit log">
    {#snippet children({ entries })}
      {#if entries.length}
        <Table label="The audit log" headings={["When", "Who", "What", "Outcome", "Detail"]}>
          {#each pageOf(entries, "audit") as entry, row (row)}
            <tr>
              <td class="whole">{place.stamp(entry.at)}</td>
              <td>{entry.who}</td>
              <td>{entry.action}</td>
              <td>{outcome(entry.outcome)}</td>
              <td><code>{entry.detail}</code></td>
            </tr>
          {/each}
        </Table>
        <Pager total={entries.length} key="audit" />
      {:else}
        <p>Nothing was changed in this range.</p>
      {/if}
    {/snippet}
  </Answer>
</section>
