<!-- Where the link in a test page leads. -->
<script lang="ts">
  import { answer, api, type Api } from "../lib/api";
  import { Asked } from "../lib/asked.svelte";
  import { place } from "../lib/place.svelte";
  import { command } from "../lib/words";
  import Answer from "../parts/Answer.svelte";
  import Badge from "../parts/Badge.svelte";
  import Deliveries from "../parts/Deliveries.svelte";
  import Title from "../parts/Title.svelte";

  const always = (): boolean => true;
  const tests = new Asked((signal) => answer(api.GET("/api/v1/test-pages", { signal })), always);
  const status = new Asked(
    (signal) => answer(api.GET("/api/v1/status", { params: { query: { limit: 1 } }, signal })),
    always,
  );
  const fate = ({ done_at, error }: Api["TestLetter"]): string =>
    !done_at ? "waiting" : error ? "refused" : "delivered";
</script>

<Title title="Test page" command={command("finding", "test")} />
<section class="card">
  <p class="lead">That was a test. No action is needed.</p>
  <p>
    Somebody ran <code>reconcile test-page</code> to check that pages arrive. It goes the way of a real page, is no
    finding, and resolves itself after a minute. <a href={place.to("changes")}>Changes</a> says who sent it, and
    <a href={place.to("")}>Now</a> has what is really open.
  </p>
</section>
<section class="card">
  <h2>The latest tests</h2>
  <Answer asked={tests} what="the test pages">
    {#snippet children({ test_pages })}
      <dl>
        {#each test_pages as test, row (row)}
          <dt>{place.stamp(test.at).slice(5)}</dt>
          <dd>To {test.target} <Badge state={fate(test)} /> {test.error}</dd>
        {/each}
      </dl>
      {#if !test_pages.length}<p>None has been sent in the last month.</p>{/if}
    {/snippet}
  </Answer>
</section>
<section class="card">
  <h2>All deliveries</h2>
  <Answer asked={status} what="the deliveries">
    {#snippet children(got)}<dl><Deliveries status={got} /></dl>{/snippet}
  </Answer>
</section>
