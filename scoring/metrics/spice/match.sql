-- Which tuples match. Two concepts match when they share a lemma or a synset, and two tuples of
-- one length match when each slot does. A reference tuple is not used up by a match.
--   senses(concept, sense): each lemma and synset of each concept
--   candidate_tuples(id, item, path, size, a, b, c) and reference_tuples(id, path, size, a, b, c):
--     concept ids, with the last repeated to fill three slots
WITH alike AS MATERIALIZED (
    SELECT DISTINCT x.concept AS one, y.concept AS other
    FROM senses AS x JOIN senses AS y USING (sense)
),
same_place AS MATERIALIZED (
    SELECT c.id AS candidate, r.id AS reference, c.a, c.b, c.c, r.a AS ra, r.b AS rb, r.c AS rc
    FROM candidate_tuples AS c JOIN reference_tuples AS r USING (path, size)
)
SELECT candidate, reference
FROM same_place AS pair
SEMI JOIN alike AS x ON x.one = pair.a AND x.other = pair.ra
SEMI JOIN alike AS y ON y.one = pair.b AND y.other = pair.rb
SEMI JOIN alike AS z ON z.one = pair.c AND z.other = pair.rc
