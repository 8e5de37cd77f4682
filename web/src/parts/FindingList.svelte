<script lang="ts">
  import Standing from "../finding/Standing.svelte";
  import type { Api } from "../lib/api";
  import { place } from "../lib/place.svelte";

  const { findings }: { findings: Api["Finding"][] } = $props();
</script>

<ul class="bare">
  {#each findings as finding (finding.id)}
    <li>
      <a href={place.to("findings", finding.id)}>{finding.summary}</a>
      <div class="row faint">
        <Standing {finding} />
        <span>{finding.id} · since {place.stamp(finding.start).slice(5, 16)} · {finding.why}</span>
      </div>
    </li>
  {/each}
</ul>

<style>
  li {
    padding: 9px 0;
    border-top: 1px solid var(--rule);
  }
  li:first-child {
    border-top: 0;
    padding-top: 0;
  }
  a {
    font-weight: 600;
    font-size: 1.03rem;
    display: block;
    margin-bottom: 3px;
    color: var(--ink);
    text-decoration: none;
  }
  a::after {
    content: "\a0›";
    color: var(--link);
  }
  a:hover {
    color: var(--link);
  }
</style>
