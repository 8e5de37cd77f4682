<!-- A diagnosis: each chain root first, then what was hurt, ruled out and not seen. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { describe } from "../lib/owners";
  import { place } from "../lib/place.svelte";
  import { seconds, spanOf } from "../lib/time";
  import { capital, someOf, spaced, times } from "../lib/words";
  import { named } from "../link/flows";
  import Badge from "../parts/Badge.svelte";
  import Lines from "../parts/Lines.svelte";

  const { diagnosis }: { diagnosis: Api["Diagnosis"] } = $props();
  const all = $derived([...diagnosis.causes, ...diagnosis.warnings]);
  const span = $derived(
    diagnosis.start && diagnosis.end ? spanOf({ start: diagnosis.start, end: diagnosis.end }) : undefined,
  );
  const peer = (address: string): string => named(address, diagnosis.peer_names?.[address] ?? null);
  const when = (at: string | null): string =>
    !at || !span ? "" : seconds(at) < span.start - 60 ? "earlier" : place.moment(at, span);
</script>

<ol class={["bare", { dated: span && place.hasDays(span) }]}>
  {#each all as cause, at (at)}
    {const isRoot = $derived(!all[at - 1]?.leads_to)}
    <li class={{ leads: cause.leads_to }}>
      <div>
        <strong>{capital(spaced(cause.cause))}</strong>
        {#if at >= diagnosis.causes.length}<Badge state="warning" label="at risk" />{:else if isRoot}<Badge
            state="critical"
            label="root cause"
          />{:else}<span class="faint">follows from it</span>{/if}
        {#if cause.minor}<Badge state="warning" label="minor: it pages nobody" />{/if}
        {#if cause.flaps}<span class="faint">down {times(cause.flaps)}</span>{/if}
        {#if cause.peers?.length}<span class="faint">with {someOf(cause.peers.map(peer))}</span>{/if}
      </div>
      {#each cause.evidence as step, at (at)}
        <p>
          <span class="faint">{when(step.at)}</span><span class="faint">{step.certainty}</span><span>{step.text}</span>
        </p>
      {/each}
    </li>
  {/each}
</ol>
<Lines title="Hurt" lines={diagnosis.hurt.map(({ owner, text }) => (owner ? `${describe(owner)} ${text}` : text))} />
<Lines title="Ruled out" lines={diagnosis.ruled_out.length ? [diagnosis.ruled_out.join(", ")] : []} />
<Lines title="Noted" lines={diagnosis.notes} />
<Lines title="Not seen" lines={diagnosis.blind} />

<style>
  li {
    position: relative;
    margin-left: 6px;
    padding: 0 0 10px 18px;
    border-left: 2px solid transparent;
  }
  li.leads {
    border-left-color: var(--missing);
  }
  li::before {
    content: "";
    position: absolute;
    left: -7px;
    top: 0;
    width: 12px;
    height: 12px;
    border-radius: 50%;
    background: var(--ink);
  }
  li > div {
    position: relative;
    top: -5px;
  }
  ol {
    padding-top: 8px;
  }
  p {
    display: grid;
    grid-template-columns: 4.6em 4.4em minmax(0, 1fr);
    align-items: baseline;
    margin: 0 0 4px;
  }
  .dated p {
    grid-template-columns: 8.4em 4.4em minmax(0, 1fr);
  }
  @media (max-width: 600px) {
    p span:last-child {
      grid-column: 1 / -1;
    }
  }
</style>
