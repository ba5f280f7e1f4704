-- The views of a folder of scores. They read two relations:
--   scored_items: the rows of each different result's latest file, with its label as the run
--   scorings: a row for each file, with its corpus values

CREATE VIEW leaderboard AS
SELECT run, dataset, split, unnest(metrics, recursive := true), signature
FROM scorings WHERE stands;

CREATE VIEW scores AS
SELECT run, dataset, split, item, scan, metric, value, signature
FROM (SELECT run, dataset, split, item, scan, signature, {metrics} FROM scored_items)
UNPIVOT (value FOR metric IN ({metrics}));

-- A list's item past its end is null, which here stands for stopping. A split whose paths are all
-- only their starts hides its references.
CREATE VIEW walks AS
SELECT *,
    CASE WHEN route IS NOT NULL THEN
        [i - 1 FOR i IN range(1, len(route) + 1) IF route[i + 1] IS DISTINCT FROM reference[i + 1]
            AND reference IS NOT NULL][1]
    END AS first_error
FROM (
    SELECT *,
        CASE WHEN max(len(path)) OVER (PARTITION BY run, dataset, split) > 1 THEN
            [path[i] FOR i IN range(1, len(path) + 1) IF i = 1 OR path[i] != path[i - 1]]
        END AS reference
    FROM scored_items
);

CREATE VIEW steps AS
SELECT run, dataset, split, item, path_id, scan, step, route[step + 1] AS viewpoint,
    coalesce(route[step + 2], 'STOP') AS chosen,
    CASE WHEN step < len(reference) AND step <= coalesce(first_error, step) THEN
        coalesce(reference[step + 2], 'STOP')
    END AS expected,
    list_contains(reference, route[step + 1]) AS on_path,
    list_position(route, route[step + 1]) <= step AS revisit
FROM (SELECT *, unnest(range(len(route))) AS step FROM walks);

CREATE VIEW items AS
SELECT run, dataset, split, item, path_id, scan, weight, len(path) AS path_steps, path_length,
    {metrics}, signature, language, coalesce(instruction, text) AS instruction,
    len(regexp_extract_all(coalesce(instruction, text), '[\pL\pN]\S*')) AS words, climb, first_error,
    stops_short
FROM walks;

CREATE VIEW texts AS
SELECT run, dataset, split, item, path_id, scan, text, tokens, reference_texts, language
FROM scored_items WHERE text IS NOT NULL;

CREATE VIEW routes AS
SELECT run, dataset, split, item, path_id, scan, route, path, language, answer
FROM scored_items WHERE route IS NOT NULL;

CREATE VIEW tuples AS
SELECT run, dataset, split, item, scan, side,
    ['object', 'attribute', 'relation'][len(t.words)] AS kind,
    array_to_string(t.words, ' ') AS tuple, t.words AS words, t.matched AS matched,
    CASE WHEN t.matched THEN 'matched' WHEN side = 'candidate' THEN 'invented' ELSE 'missed' END AS status
FROM (
    SELECT run, dataset, split, item, scan, 'candidate' AS side, unnest(candidate_tuples) AS t FROM scored_items
    UNION ALL
    SELECT run, dataset, split, item, scan, 'reference', unnest(reference_tuples) FROM scored_items
);

CREATE VIEW phrases AS
SELECT run, dataset, split, item, scan, 'candidate' AS side, unnest(candidate_phrases, recursive := true)
FROM scored_items
UNION ALL
SELECT run, dataset, split, item, scan, 'reference', unnest(reference_phrases, recursive := true)
FROM scored_items;

CREATE VIEW spans AS
SELECT *, wrong > {doubt} AS doubtful
FROM (SELECT run, dataset, split, item, scan, unnest(spans, recursive := true) FROM scored_items);

CREATE VIEW turns AS
SELECT run, dataset, split, item, scan, unnest(turns, recursive := true) FROM scored_items;

CREATE VIEW decisions AS
SELECT run, dataset, split, item, scan, unnest(decisions, recursive := true) FROM scored_items;

-- Precision by step, of the move that was made and then of each policy's own preference.
CREATE VIEW action_precision AS
SELECT run, dataset, split, followed, step, count(*) AS decisions,
    avg((chosen = teacher)::INT) AS "precision", {precisions}
FROM decisions WHERE teacher IS NOT NULL GROUP BY ALL;

CREATE VIEW policy_agreement AS
SELECT run, dataset, split, followed, step, count(*) AS decisions,
    avg((list_unique(preferred) = 1)::INT) AS agreement
FROM (SELECT run, dataset, split, followed, step, [{policies}]::VARCHAR[] AS preferred FROM decisions)
WHERE list_count(preferred) > 1 GROUP BY ALL;

CREATE VIEW tent AS
SELECT * EXCLUDE (entropy), nullif(entropy, 'NaN'::FLOAT) AS tent
FROM (
    SELECT run, dataset, split, item, scan, step, unnest(range(len(entropies))) AS position,
        unnest(tent_tokens) AS token, unnest(entropies) AS entropy
    FROM (
        SELECT run, dataset, split, item, scan, tent_tokens,
            unnest(range(len(tent))) AS step, unnest(tent) AS entropies
        FROM scored_items
    )
);

CREATE VIEW transcripts AS
SELECT run, dataset, split, item, scan, unnest(transcript, recursive := true) FROM scored_items;

-- A total is unknown if any of its terms is.
CREATE VIEW costs AS
SELECT run, dataset, split, count(*) AS requests,
    sum((NOT readable)::INT)::BIGINT AS unreadable, sum(cut::INT)::BIGINT AS cut,
    sum((NOT readable)::INT) FILTER (is_last)::BIGINT AS gave_up,
    CASE WHEN count(prompt_tokens) = count(*) THEN sum(prompt_tokens)::BIGINT END AS prompt_tokens,
    CASE WHEN count(reply_tokens) = count(*) THEN sum(reply_tokens)::BIGINT END AS reply_tokens,
    CASE WHEN count(cost) = count(*) THEN sum(cost) END AS cost
FROM (
    SELECT run, dataset, split, unnest(transcript, recursive := true),
        generate_subscripts(transcript, 1) = len(transcript) AS is_last
    FROM scored_items
) GROUP BY run, dataset, split;

-- Each line of a run's metrics.jsonl holds an iteration, a split and some values by name.
CREATE VIEW curves AS
SELECT run, stage, json ->> 'split' AS split, (json ->> 'iteration')::BIGINT AS iteration, name,
    (json ->> ('$."' || name || '"'))::DOUBLE AS value, folder
FROM (SELECT *, unnest(json_keys(json)) AS name FROM curve_lines) JOIN curve_files ON file = filename
WHERE name NOT IN ('iteration', 'split');
