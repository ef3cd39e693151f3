# Push the image of docker/Dockerfile to your registry, and name it below. Then:
#   kubectl create configmap icewright --from-file icewright.toml --from-file weekly.sql
#   kubectl create secret generic icewright --from-env-file environment
#   kubectl apply --filename cronjob.yaml
# The data folder goes with the pod. To keep the history, set `state` in the config.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: icewright
spec:
  schedule: 0 3 * * 0
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      template:
        spec:
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            fsGroup: 10001
          containers:
            - name: icewright
              image: registry.example.com/icewright:0.1.0
              args:
                - run
                - --config=/etc/icewright/icewright.toml
                - --data-dir=/var/lib/icewright
                - --file=/etc/icewright/weekly.sql
              envFrom:
                - secretRef:
                    name: icewright
              resources:
                requests:
                  cpu: "2"
                  memory: 1Gi
              volumeMounts:
                - name: config
                  mountPath: /etc/icewright
                - name: data
                  mountPath: /var/lib/icewright
          volumes:
            - name: config
              configMap:
                name: icewright
            - name: data
              emptyDir:
                # Swap files go here, so keep swap.max_disk_mb in the config below this.
                sizeLimit: 20Gi
