<!-- A state as a word and a shape, so that its colour is never the only sign. -->
<script lang="ts">
  import { spaced } from "../lib/words";

  const { state, label }: { state: string; label?: string } = $props();
  const TONES = {
    critical: ["▲", "critical full down lossy silent failed refused"],
    warning: ["◆", "warning gap overclaimed degraded rerouted idle new worse waiting"],
    good: ["✓", "ok balanced reporting resolved cleared active delivered"],
    unknown: ["?", "unknown unsure"],
  } as const;
  const [tone, [mark]] = $derived(
    Object.entries(TONES).find(([, [, states]]) => states.split(" ").includes(state)) ?? ["plain", [""]],
  );
</script>

<span class="badge {tone}">
  {#if mark}<span aria-hidden="true">{mark}&nbsp;</span>{/if}{label ?? spaced(state)}
</span>

<style>
  .badge {
    font-size: 0.8rem;
    font-weight: 600;
    white-space: nowrap;
    padding: 1px 7px;
    border-radius: 10px;
    color: var(--faint);
    background: var(--ground);
  }
  .critical {
    color: var(--critical);
    background: var(--critical-ground);
  }
  .warning {
    color: var(--warning);
    background: var(--warning-ground);
  }
  .good {
    color: var(--good);
  }
</style>
