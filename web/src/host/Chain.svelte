<!-- A diagnosis: each chain root first, then what was hurt, ruled out and not seen. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { describe } from "../lib/owners";
  import { place } from "../lib/place.svelte";
  import { seconds } from "../lib/time";
  import { capital, spaced } from "../lib/words";
  import Badge from "../parts/Badge.svelte";
  import Lines from "../parts/Lines.svelte";

  const { diagnosis }: { diagnosis: Api["Diagnosis"] } = $props();
  const all = $derived([...diagnosis.causes, ...diagnosis.warnings]);
  const when = (at: string | null): string =>
    !at ? "" : diagnosis.start && seconds(at) < seconds(diagnosis.start) - 60 ? "earlier" : place.clock(at);
</script>

<ol class="bare">
  {#each all as cause, at (at)}
    {const isRoot = $derived(!all[at - 1]?.leads_to)}
    <li class={{ leads: cause.leads_to }}>
      <div>
        <strong>{capital(spaced(cause.cause))}</strong>
        {#if at >= diagnosis.causes.length}<Badge state="warning" label="at risk" />{:else if isRoot}<Badge
            state="critical"
            label="root cause"
          />{:else}<span class="faint">follows from it</span>{/if}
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
  @media (max-width: 600px) {
    p span:last-child {
      grid-column: 1 / -1;
    }
  }
</style>
