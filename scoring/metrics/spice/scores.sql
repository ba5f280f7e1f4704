-- SPICE and SPICE-D of each item.
--   matches(candidate, reference): the result of match.sql
--   items(item, path, said, expected, in_order): direction phrases in the candidate, in its best
--     reference, and in their longest common subsequence
CREATE MACRO f_score(right_ones, proposed, wanted) AS
    CASE WHEN right_ones > 0 AND wanted > 0 THEN 2.0::DOUBLE * right_ones / (proposed + wanted) ELSE 0 END;

WITH candidate_counts AS (
    SELECT item, size, count(*) AS proposed, count_if(id IN (SELECT candidate FROM matches)) AS hits
    FROM candidate_tuples GROUP BY ALL
),
reference_counts AS (SELECT path, size, count(*) AS wanted FROM reference_tuples GROUP BY ALL),
by_size AS (
    SELECT items.*, size,
        coalesce(hits, 0)::INT AS hits, coalesce(proposed, 0) AS proposed, coalesce(wanted, 0) AS wanted
    FROM items CROSS JOIN range(1, 4) AS sizes(size)
    LEFT JOIN candidate_counts USING (item, size)
    LEFT JOIN reference_counts USING (path, size)
),
totals AS (
    SELECT item, said, expected, in_order,
        sum(hits)::INT AS tp, sum(proposed)::INT AS fc, sum(wanted)::INT AS fr,
        -- A sub-score is undefined where the references have no tuple of its kind.
        max(f_score(hits, proposed, wanted)) FILTER (size = 1 AND wanted > 0) AS spice_object,
        max(f_score(hits, proposed, wanted)) FILTER (size = 2 AND wanted > 0) AS spice_attribute,
        max(f_score(hits, proposed, wanted)) FILTER (size = 3 AND wanted > 0) AS spice_relation
    FROM by_size GROUP BY ALL
)
SELECT
    f_score(tp, fc, fr) AS spice,
    -- KEFA Eqs. 16 and 17.
    f_score(tp + in_order, fc + said, fr + expected) AS spice_d,
    -- The authors' code counts every phrase as a true positive, and a wrong one as false too.
    f_score(tp + said, fc + 2 * said - in_order, fr + said + expected - in_order) AS spice_d_released,
    spice_object, spice_attribute, spice_relation
FROM totals ORDER BY item
