apiVersion: batch/v1
kind: CronJob
metadata:
  name: wayword
spec:
  schedule: "30 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3
      podFailurePolicy:
        rules:
          # An evicted pod is replaced, and resumes.
          - action: Ignore
            onPodConditions:
              - type: DisruptionTarget
          # Bad input or options, a breach of [guard] or a spent budget would only fail again.
          - action: FailJob
            onExitCodes:
              operator: In
              values: [1, 2, 6, 8]
      template:
        spec:
          restartPolicy: Never
          # Time for training to save after SIGTERM.
          terminationGracePeriodSeconds: 300
          containers:
            - name: wayword
              # Built from the project's Dockerfile. Put your registry before the name.
              image: wayword:0.4.0.dev0
              command: [wayword]
              args: [run, /srv/wayword/recipe.toml, --data, /srv/wayword/data, --work, /srv/wayword/work]
              env:
                # Jars and model weights are downloaded once, and not every night.
                - {name: WAYWORD_CACHE, value: /srv/wayword/cache}
                - {name: HF_HOME, value: /srv/wayword/cache/models}
              resources:
                requests: {cpu: "4", memory: 16Gi}
              volumeMounts:
                - {name: shared, mountPath: /srv/wayword}
          volumes:
            - name: shared
              persistentVolumeClaim: {claimName: wayword}
