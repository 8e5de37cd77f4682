<script lang="ts">
  import { cpu, hooks, memory } from "../host/agents";
  import Chain from "../host/Chain.svelte";
  import Flame from "../host/Flame.svelte";
  import HeatMap from "../host/HeatMap.svelte";
  import Legs from "../host/Legs.svelte";
  import { answer, api } from "../lib/api";
  import { Asked } from "../lib/asked.svelte";
  import { place } from "../lib/place.svelte";
  import { asQuery, seconds, spanOf, spanText } from "../lib/time";
  import { command, count, number, percent, spaced, type Sheet } from "../lib/words";
  import Answer from "../parts/Answer.svelte";
  import Badge from "../parts/Badge.svelte";
  import Lines from "../parts/Lines.svelte";
  import Opening from "../parts/Opening.svelte";
  import Title from "../parts/Title.svelte";

  const { name }: { name: string } = $props();
  const USUAL = "15m";
  const time = (): { start: string; end: string } => asQuery(place.span(USUAL));

  const asked = new Asked(
    (signal) =>
      answer(api.GET("/api/v1/host", { params: { query: { host: name, ...time(), words: place.zone } }, signal })),
    place.isLive,
  );
  const vitals = new Asked(
    (signal) => answer(api.GET("/api/v1/host/vitals", { params: { query: { host: name, ...time() } }, signal })),
    place.isLive,
  );
  // One text, so that a refresh of the host does not count as a change.
  const interfaces = $derived(JSON.stringify(asked.value?.agent.interfaces.slice(0, 8) ?? []));
  const legs = new Asked((signal) => {
    const one = (leg: string) =>
      answer(api.GET("/api/v1/explain", { params: { query: { link: `${name}:${leg}`, ...time(), rows: 6 } }, signal }));
    return Promise.all((JSON.parse(interfaces) as string[]).map(one));
  }, place.isLive);

  const sheet = (): Sheet => [
    ["cause", "at", "certainty", "text"],
    ...[...(asked.value?.causes ?? []), ...(asked.value?.warnings ?? [])].flatMap(({ cause, evidence }) =>
      evidence.map((step) => [cause, step.at, step.certainty, step.text]),
    ),
  ];
</script>

<Title
  title={name}
  command={command("host", name, spanText(place.span(USUAL)))}
  text={asked.value?.words?.text}
  sheet={asked.value && sheet}
/>
<Answer {asked} what="the host" section="hosts">
  {#snippet children(host)}
    {const { agent, elsewhere } = $derived(host)}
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

    <section class="card">
      <h2>{host.causes.length || host.warnings.length ? "The chain of causes" : "What was checked"}</h2>
      <Chain diagnosis={host} />
      <Lines title="Fix" lines={host.words?.next ?? []} />
      {#if elsewhere}
        <h3>Elsewhere</h3>
        <p>
          {count(elsewhere.affected, "other host")} had {spaced(elsewhere.cause)} in 7 days, and {number(
            elsewhere.at_risk,
          )} more are at risk{elsewhere.shared ? `; all have ${elsewhere.shared.key} ${elsewhere.shared.value}` : ""}.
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

    <section class="card">
      <h2>Cores, drops and resets</h2>
      <Answer asked={vitals} what="the cores">
        {#snippet children(got)}
          <HeatMap vitals={got} />
          {#each got.stalls.slice(0, 3) as stall, at (at)}
            <h3>
              What ran on core {stall.core}, {place.clock(stall.start)} to {place.clock(stall.end)}: {count(
                stall.samples,
                "sample",
              )}
            </h3>
            <Flame {stall} />
          {/each}
        {/snippet}
      </Answer>
    </section>

    {#if agent.interfaces.length}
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
