<script lang="ts">
  import { cpu, hooks, memory } from "../host/agents";
  import Chain from "../host/Chain.svelte";
  import Flame from "../host/Flame.svelte";
  import HeatMap from "../host/HeatMap.svelte";
  import Incidents from "../host/Incidents.svelte";
  import Legs from "../host/Legs.svelte";
  import { answer, api, type Api } from "../lib/api";
  import { Asked } from "../lib/asked.svelte";
  import { place } from "../lib/place.svelte";
  import { asQuery, seconds, spanOf, spanText } from "../lib/time";
  import { command, count, number, percent, spaced, type Sheet } from "../lib/words";
  import Answer from "../parts/Answer.svelte";
  import Badge from "../parts/Badge.svelte";
  import Lines from "../parts/Lines.svelte";
  import Opening from "../parts/Opening.svelte";
  import Pager, { pageOf } from "../parts/Pager.svelte";
  import Title from "../parts/Title.svelte";

  const { name }: { name: string } = $props();
  const USUAL = "15m";
  /** The longest range whose samples are read. */
  const LONGEST = 25 * 3600;
  const isLong = (): boolean => {
    const { start, end } = place.span(USUAL);
    return end - start > LONGEST;
  };
  const time = (): { start: string; end: string } => asQuery(place.span(USUAL));

  const asked = new Asked(
    (signal) =>
      answer(api.GET("/api/v1/host", { params: { query: { host: name, ...time(), words: place.zone } }, signal })),
    place.isLive,
  );
  const span = $derived.by(() => {
    const { start, end } = asked.value ?? {};
    return start && end ? spanOf({ start, end }) : undefined;
  });
  const vitals = new Asked(
    (signal) =>
      isLong()
        ? undefined
        : answer(api.GET("/api/v1/host/vitals", { params: { query: { host: name, ...time() } }, signal })),
    place.isLive,
  );
  // One text, so that a refresh of the host does not count as a change.
  const interfaces = $derived(JSON.stringify(asked.value?.agent.interfaces.slice(0, 8) ?? []));
  const legs = new Asked((signal) => {
    const one = (leg: string) =>
      answer(api.GET("/api/v1/explain", { params: { query: { link: `${name}:${leg}`, ...time(), rows: 6 } }, signal }));
    return isLong() ? undefined : Promise.all((JSON.parse(interfaces) as string[]).map(one));
  }, place.isLive);

  function andAtRisk({ affected, at_risk }: Api["Elsewhere"]): string {
    const risk = `${at_risk === 1 ? "is" : "are"} at risk`;
    return !at_risk ? "" : affected ? `, and ${number(at_risk)} more ${risk}` : `, but ${number(at_risk)} ${risk}`;
  }

  /** A row for each step of evidence; a cause that is only on record has one, with its summary. */
  const sheet = (): Sheet => [
    ["cause", "at", "certainty", "text", "minor", "flaps", "peers"],
    ...[...(asked.value?.causes ?? []), ...(asked.value?.warnings ?? [])].flatMap((one) => {
      const steps = one.evidence.length ? one.evidence : [{ at: one.start, certainty: null, text: one.summary }];
      return steps.map((step) => [
        one.cause,
        step.at,
        step.certainty,
        step.text,
        one.minor,
        one.flaps,
        one.peers?.join(" "),
      ]);
    }),
  ];
</script>

<Title
  title={name}
  command={span && command("host", name, spanText(span))}
  {span}
  text={asked.value?.words?.text}
  sheet={asked.value && sheet}
/>
<Answer {asked} what="the host" section="hosts">
  {#snippet children(host)}
    {const { agent, elsewhere } = $derived(host)}
    {const incidents = $derived(host.incidents ?? [])}
    {const earlier = $derived(host.earlier_incidents ?? [])}
    {const unlisted = $derived((host.incident_count ?? 0) - incidents.filter((one) => !one.warning).length)}
    {const isFirst = $derived(host.from_records || !host.causes.length)}
    {#snippet onRecord()}
      <section class="card">
        <div class="row spread">
          <h2>Incidents</h2>
          {#if !isLong()}<a class="button" href={place.with({ range: "7d" })}>List the last 7 days</a>{/if}
        </div>
        {#if incidents.length}
          <Incidents label="Incidents" incidents={pageOf(incidents)} />
          <Pager total={incidents.length} />
        {:else}
          <p>None is on record in this range.</p>
        {/if}
        {#if unlisted > 0}<p>And {count(unlisted, "earlier incident")}; choose an earlier range.</p>{/if}
        {#if host.incidents_complete_from}
          <p>The records before {place.stamp(host.incidents_complete_from)} were too many to read.</p>
        {/if}
        {#if earlier.length}
          <h3>Before this range</h3>
          <Incidents label="Earlier incidents" incidents={earlier} />
        {/if}
      </section>
    {/snippet}
    <Opening words={host.words} about={host.host} />
    <p class="faint">
      {host.start && host.end ? place.during(spanOf({ start: host.start, end: host.end })) : ""} · watched for {percent(
        host.coverage,
      )} of it
    </p>
    {#if !host.coverage && agent.last_seen}
      {const end = $derived(seconds(agent.last_seen))}
      <p>
        <a class="button" href={place.with({ range: spanText({ start: end - 900, end }) })}>
          Show its last 15 minutes, up to {place.stamp(end)}
        </a>
      </p>
    {/if}

    {#if isFirst}{@render onRecord()}{/if}

    <section class="card">
      {#if host.from_records}
        <h2>What is on record</h2>
        <p>
          {isLong()
            ? "Evidence and charts are shown for up to 25 hours. Choose an incident to see its own."
            : "Only the causes are kept after the samples."}
        </p>
        <Lines title="Noted" lines={host.notes} />
        <Lines title="Not seen" lines={host.blind} />
      {:else}
        <h2>{host.causes.length || host.warnings.length ? "The chain of causes" : "What was checked"}</h2>
        <Chain diagnosis={host} />
        <Lines title="Fix" lines={host.words?.next ?? []} />
      {/if}
      {#if elsewhere}
        <h3>Elsewhere</h3>
        <p>
          {elsewhere.affected ? count(elsewhere.affected, "other host") : "No other host"} had {spaced(elsewhere.cause)} in
          7 days{andAtRisk(elsewhere)}{elsewhere.shared
            ? `; all have ${elsewhere.shared.key} ${elsewhere.shared.value}`
            : ""}.
          <a
            href={place.to("hosts", undefined, {
              cause: elsewhere.cause,
              by: elsewhere.shared?.key ?? "image",
              range: undefined,
            })}
          >
            Compare them
          </a>
        </p>
      {/if}
    </section>

    {#if !isFirst}{@render onRecord()}{/if}

    {#if !host.from_records}
      <section class="card">
        <h2>Cores, drops and resets</h2>
        <Answer asked={vitals} what="the cores">
          {#snippet children(got)}
            <HeatMap vitals={got} />
            {#each got.stalls.slice(0, 3) as stall, at (at)}
              <h3>
                What ran on core {stall.core}, {place.moment(stall.start, spanOf(got))} to {place.clock(stall.end)}: {count(
                  stall.samples,
                  "sample",
                )}
              </h3>
              <Flame {stall} />
            {/each}
          {/snippet}
        </Answer>
      </section>
    {/if}

    {#if agent.interfaces.length && !host.from_records}
      <section class="card">
        <h2>Switch, NIC and eBPF</h2>
        <Answer asked={legs} what="the interfaces">
          {#snippet children(got)}<Legs host={host.host} legs={got} />{/snippet}
        </Answer>
      </section>
    {/if}

    <div class="columns">
      <section class="card">
        <h2>The host</h2>
        <dl>
          {#each Object.entries(host.facts) as [key, value] (key)}
            <dt>{spaced(key)}</dt>
            <dd><a href={place.to("hosts", undefined, { by: key })}>{value}</a></dd>
          {/each}
        </dl>
      </section>
      <section class="card">
        <h2>Its agent <Badge state={agent.state} /></h2>
        <dl>
          <dt>last report</dt>
          <dd>{agent.last_seen ? place.stamp(agent.last_seen) : "never"}</dd>
          <dt>version</dt>
          <dd>{agent.version || "not known"}</dd>
          <dt>hooks</dt>
          <dd>{hooks(agent)}</dd>
          <dt>CPU, with BPF</dt>
          <dd>{cpu(agent)}</dd>
          <dt>memory</dt>
          <dd>{memory(agent)}</dd>
        </dl>
        <Lines title="To fix" lines={agent.problems} />
      </section>
    </div>
  {/snippet}
</Answer>
