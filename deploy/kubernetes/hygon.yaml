# devd on each Hygon node. It needs Hygon's device plugin, and the Secret devd-keys.
# Set the image, the number of cards on a node, and the group that owns their device files.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: devd-hygon
  labels: &labels
    app.kubernetes.io/name: devd
    app.kubernetes.io/instance: devd-hygon
spec:
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      nodeSelector:
        hygon.com/hcu: "true"
      tolerations:
        - key: hygon.com/hcu
          operator: Exists
          effect: NoSchedule
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40 # devd drains for up to 20
      securityContext:
        runAsNonRoot: true
        runAsUser: 7717
        runAsGroup: 7717
        fsGroup: 7717
        supplementalGroups: [39] # video, on Rocky Linux and openEuler
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: devd
          image: devd-hygon:0.1.0 # from containers/hygon.Containerfile
          args:
            - --listen=*:7717
            - --metrics=0.0.0.0:9717
            - --key=/etc/devd/node.key
            - --clients=/etc/devd/clients
            - --store-size=50GiB
            - --log-format=json
          ports:
            - name: devd
              containerPort: 7717
            - name: metrics
              containerPort: 9717
          resources:
            requests:
              cpu: "4"
              ephemeral-storage: 52Gi
            limits:
              memory: 32Gi
              hygon.com/hcu: 8 # hygon.com/dcu with an older plugin
          startupProbe: # a vendor's runtime may take minutes to load
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe: # the front alone, as it replaces failed workers itself
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: keys, mountPath: /etc/devd, readOnly: true}
            - {name: state, mountPath: /var/lib/devd}
            - {name: tmp, mountPath: /tmp}
            - {name: driver, mountPath: /opt/hyhal, readOnly: true}
      volumes:
        - name: keys
          secret:
            secretName: devd-keys
            defaultMode: 288 # 0440
        - name: state # stored modules outlast a container, but not its pod
          emptyDir: {}
        - name: tmp
          emptyDir: {}
        - name: driver
          hostPath: {path: /opt/hyhal, type: Directory}
