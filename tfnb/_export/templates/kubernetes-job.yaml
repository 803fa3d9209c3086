---
apiVersion: batch/v1
kind: Job
metadata:
  name: @{job_name}
  labels: {app: @{name}}
  annotations: {notebook: @{notebook}}
spec:
  completionMode: Indexed
  completions: @{count}
  parallelism: @{count}
  # A task that fails is started again, and train.py resumes. The Job fails when one has used up its restarts.
  backoffLimitPerIndex: 4
  maxFailedIndexes: 0
  podReplacementPolicy: Failed  # never two pods with one DNS name
  template:
    metadata:
      labels: {app: @{name}}
    spec:
      subdomain: @{name}
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: train
          image: @{image}
          command: [python, -u, /app/train.py]
          workingDir: /work
          env:
            # Kubernetes would add this one itself, but last, where TF_CONFIG can't refer to it.
            - name: JOB_COMPLETION_INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: TF_CONFIG
              value: |-
                @{tf_config}
            @{variables}
          ports:
            - containerPort: @{port}
          resources:
            requests: {cpu: @{cpus}, memory: 2Gi}  # enough for a small model@{limits}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: work, mountPath: /work}
      volumes:
        - name: work
          persistentVolumeClaim: {claimName: @{name}}
