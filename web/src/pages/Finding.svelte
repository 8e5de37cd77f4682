<script lang="ts">
  import Sent from "../finding/Sent.svelte";
  import Standing from "../finding/Standing.svelte";
  import Steps from "../finding/Steps.svelte";
  import Chain from "../host/Chain.svelte";
  import { answer, api, type Api } from "../lib/api";
  import { Asked } from "../lib/asked.svelte";
  import { place } from "../lib/place.svelte";
  import { shell } from "../lib/shell.svelte";
  import { around, sampledText, seconds, spanOf, spanText } from "../lib/time";
  import { command, count, type Sheet } from "../lib/words";
  import { claimsSheet, inOrder } from "../link/books";
  import Direction from "../link/Direction.svelte";
  import Answer from "../parts/Answer.svelte";
  import Lines from "../parts/Lines.svelte";
  import SilenceForm from "../parts/SilenceForm.svelte";
  import Title from "../parts/Title.svelte";

  const { name }: { name: string } = $props();
  const MOMENTS = [
    ["latest", "Latest"],
    ["when_paged", "When it paged"],
    ["when_opened", "When it opened"],
  ] as const;

  const asked = new Asked(
    (signal) => answer(api.GET("/api/v1/finding", { params: { query: { id: name, words: place.zone } }, signal })),
    () => true,
  );
  const moment = $derived(MOMENTS.find(([key]) => key === place.query.when && asked.value?.[key])?.[0] ?? "latest");
  const evidence = $derived(asked.value?.[moment] ?? asked.value?.when_opened);

  const directionOf = (
    finding: Api["Finding"],
    books: Api["Explanation"] | null | undefined,
  ): Api["Direction"] | undefined =>
    books?.directions.find((direction) => direction.from === finding.from) ?? inOrder(books?.directions ?? [])[0];

  /** The time of its answer about a host, or else its own. */
  function hostRange(finding: Api["Finding"], host: string): string {
    const { start, end } = (host === evidence?.host && evidence.diagnosis) || finding;
    const span = around(start && end ? spanOf({ start, end }) : spanOf(finding));
    return spanText({ start: Math.max(span.start, span.end - 86400), end: Math.min(span.end, place.now()) });
  }

  function linkPage(finding: Api["Finding"]): string {
    const span = spanOf(directionOf(finding, evidence?.explanation) ?? finding);
    const range = around(spanOf(finding));
    return place.to("links", finding.link ?? "", {
      range: spanText({
        start: Math.min(range.start, span.start),
        end: Math.max(Math.min(range.end, place.now()), span.end),
      }),
      span: sampledText(span),
    });
  }

  const sheet = (): Sheet =>
    evidence?.explanation
      ? claimsSheet(evidence.explanation)
      : [["at", "what"], ...(asked.value?.timeline ?? []).map(({ at, what }) => [at, what])];
</script>

<Title
  title="Finding {asked.value?.id ?? name}"
  command={asked.value && command("finding", asked.value.id)}
  span={asked.value && spanOf(evidence?.explanation ?? asked.value)}
  text={asked.value?.words?.text}
  sheet={asked.value && sheet}
/>
<!-- Above all that a refresh can make longer or shorter. -->
{#if asked.value && shell.mayChange}<Steps finding={asked.value} changed={asked.refresh} />{/if}
<Answer {asked} what="the finding">
  {#snippet children(finding)}
    {const direction = $derived(directionOf(finding, evidence?.explanation))}
    {const page = $derived(
      finding.sent.find(
        ({ target, action, state }) => target === "pagerduty" && action === "trigger" && state === "delivered",
      ),
    )}
    <section class="card">
      <p class="lead">{finding.summary}</p>
      <p class="row">
        <Standing {finding} />
        <span class="faint">{place.during(spanOf(finding))} · {finding.why}</span>
      </p>
      {#if page && page.summary !== finding.summary}
        <p class="faint">At {place.stamp(page.done_at ?? page.at)} the page said: {page.summary}</p>
      {/if}
      <p class="row">
        {#if finding.link}<a class="button" href={linkPage(finding)}>See it on the link</a>{/if}
        {#if evidence?.host}
          <a class="button" href={place.to("hosts", evidence.host, { range: hostRange(finding, evidence.host) })}>
            See it on {evidence.host}
          </a>
        {/if}
        {#if ["blind", "misreported", "unmeasured", "certificate", "database"].includes(finding.kind)}<a
            class="button"
            href={place.to("sources")}
          >
            See the sources
          </a>{/if}
      </p>
      <Lines title="Next" lines={finding.words?.next ?? []} />
    </section>

    {#if evidence && (direction || evidence.diagnosis)}
      <section class="card">
        <div class="row spread">
          <h2>The answer at {place.stamp(evidence.at)}{evidence.host ? `, on ${evidence.host}` : ""}</h2>
          <div class="row">
            {#each MOMENTS.filter(([key]) => finding[key]) as [key, title] (key)}
              <a class="button" href={place.with({ when: key })} aria-current={key === moment}>{title}</a>
            {/each}
          </div>
        </div>
        {#if direction}
          <p class="faint">
            {place.during(spanOf(direction))}{evidence.explanation?.provisional
              ? " · provisional: reports were missing"
              : ""}
          </p>
          <Direction {direction} />
        {:else if evidence.diagnosis}
          <Chain diagnosis={evidence.diagnosis} />
        {/if}
      </section>
    {/if}

    {#if finding.hosts.length || finding.switches.length}
      <section class="card">
        <h2>
          {[
            finding.switches.length && count(finding.switches.length, "switch", "switches"),
            finding.hosts.length && count(finding.hosts.length, "host"),
          ]
            .filter(Boolean)
            .join(" and ")}
        </h2>
        <p class="row">
          {#each finding.switches.slice(0, 60) as one (one)}<a href={place.to("sources", undefined, { text: one })}>
              {one}
            </a>{/each}
          {#each finding.hosts.slice(0, 60) as host (host)}<a
              href={place.to("hosts", host, { range: hostRange(finding, host) })}
            >
              {host}
            </a>{/each}
        </p>
        {#if finding.cause}
          <p>
            <a href={place.to("hosts", undefined, { cause: finding.cause, by: "image" })}>
              Set them against the unaffected hosts
            </a>
          </p>
        {/if}
      </section>
    {/if}

    {#if finding.links.length > 1}
      <section class="card">
        <h2>{count(finding.links.length, "link")}</h2>
        <p class="row">
          {#each finding.links.slice(0, 60) as link (link)}<a href={place.to("links", link)}>{link}</a>{/each}
        </p>
      </section>
    {/if}

    {#if finding.sent.length}<Sent sent={finding.sent} />{/if}

    <div class="columns">
      <section class="card">
        <h2>Timeline</h2>
        <dl>
          {#each [{ at: finding.start, what: "began" }, ...finding.timeline].sort((a, b) => seconds(a.at) - seconds(b.at)) as step, at (at)}
            <dt>{place.stamp(step.at).slice(5)}</dt>
            <dd>{step.what}</dd>
          {/each}
        </dl>
      </section>
      {#if shell.mayChange}<section class="card">
          <h2>Keep it from paging</h2>
          <SilenceForm {finding} changed={asked.refresh} />
          {#if finding.link && (finding.kind === "gap" || finding.kind === "overclaimed")}
            {const bits = $derived((Math.abs(direction?.unclaimed_bytes ?? 0) * 8) / (direction?.seconds || 1))}
            <h3>Or accept it as known</h3>
            <SilenceForm
              gap={{ link: finding.link, from: finding.from, megabits: Math.ceil((bits * 1.5) / 1e6) }}
              changed={asked.refresh}
            />
          {/if}
        </section>{/if}
    </div>
  {/snippet}
</Answer>
